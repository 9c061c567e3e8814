#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "runtime/core/base/checksum.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/worker/data/array.hpp"
#include "runtime/worker/data/data_source.hpp"
#include "runtime/worker/data/fault_list.hpp"

namespace troupe {
namespace {

using part = batch_memory::part;

/// Labels from 0 up to this are the classes' own numbers, as PyTorch has them. Any others are numbered in order.
constexpr std::int64_t most_classes = 100'000;

std::string row_of(const array& numbers, std::int64_t row) {
  return fmt::format("{}: row {}", numbers.file().string(), row);
}

double number_at(const array& targets, std::int64_t row) {
  double label = 0;
  targets.copy_row(row, &label);
  return label;
}

bool is_label(double number) { return number == std::floor(number) && std::abs(number) <= 0x1p53; }

/// Models get float32, in which a larger float64 is infinite too.
fault_list non_finite_rows(const array& numbers, const std::string& fix) {
  fault_list faults;
  if (!is_floating(numbers.type())) return faults;
  if (numbers.type() != element_type::f64 && all_finite(numbers.type(), numbers.bytes())) return faults;
  std::vector<double> values(static_cast<std::size_t>(numbers.row_size()));
  const auto fits = [](double value) { return std::abs(value) <= std::numeric_limits<float>::max(); };
  for (std::int64_t row = 0; row < numbers.rows(); ++row) {
    numbers.copy_row(row, values.data());
    const auto bad = std::ranges::find_if_not(values, fits);
    if (bad == values.end()) continue;
    faults.add_next(row, [&] {
      return input_error{row_of(numbers, row),
                         fmt::format("its element {} is {}, which is not finite{}", bad - values.begin(), *bad,
                                     std::isfinite(*bad) ? " in float32" : ""),
                         fix};
    });
  }
  return faults;
}

void check_one_label_a_row(const array& targets) {
  if (targets.row_size() != 1)
    throw input_error{targets.file().string(),
                      "expected one label a row, found the shape " + shape_text(targets.sizes()),
                      "if the labels are one-hot, save labels.argmax(1)"};
}

shape batch_shape(row_list rows, shape row_shape) {
  row_shape.insert(row_shape.begin(), std::ssize(rows));
  return row_shape;
}

template <class Number>
void copy_rows(const array& numbers, row_list rows, Number* into) {
  for (const std::int64_t row : rows) numbers.copy_row(row, std::exchange(into, into + numbers.row_size()));
}

class array_examples final : public examples {
public:
  array_examples(const array& inputs, const array* targets, const head_schema& schema, bool built_in)
      : inputs_{inputs},
        targets_{targets},
        form_{schema.targets},
        input_shape_{built_in ? schema.input_shape : inputs.row_shape()},
        // The user's own model may want token numbers.
        whole_inputs_{!built_in && !is_floating(inputs.type()) && inputs.type() > element_type::u8} {
    for (const std::string& label : schema.labels) classes_.emplace(std::stoll(label), classes_.size());
    if (targets == nullptr || form_ != target_form::classes) return;
    check_one_label_a_row(*targets);
    fault_list faults;
    for (std::int64_t row = 0; row < targets->rows(); ++row) {
      const double label = number_at(*targets, row);
      if (is_label(label) && (classes_.empty() ? label >= 0 && label < static_cast<double>(schema.outputs)
                                               : classes_.contains(static_cast<std::int64_t>(label))))
        continue;
      faults.add_next(row, [&]() -> input_error {
        if (is_label(label))
          return {row_of(*targets, row), fmt::format("the training data has no class {}", label),
                  "add rows of that class to the training data, or remove this row"};
        return {row_of(*targets, row), fmt::format("the label {} is not a whole number", label),
                std::isfinite(label) ? "number the classes, or use kind = \"regressor\"" : "remove the row"};
      });
    }
    faults.refuse_any();
  }

  void gather(row_list rows, batch_memory& batch) const override {
    const shape sizes = batch_shape(rows, input_shape_);
    if (whole_inputs_) {
      copy_rows(inputs_, rows, batch.integers(part::inputs, sizes));
    } else {
      inputs_.copy_scaled_rows(rows, batch.floats(part::inputs, sizes));
    }
    if (targets_ == nullptr) return;
    if (form_ == target_form::numbers) {
      copy_rows(*targets_, rows, batch.floats(part::targets, batch_shape(rows, targets_->row_shape())));
      return;
    }
    const shape row_shape = form_ == target_form::classes ? shape{} : targets_->row_shape();
    std::int64_t* labels = batch.integers(part::targets, batch_shape(rows, row_shape));
    copy_rows(*targets_, rows, labels);
    if (!classes_.empty())
      for (std::int64_t& label : std::span{labels, rows.size()}) label = classes_.at(label);
  }

  std::string reference(std::int64_t row) const override {
    std::vector<double> numbers = target_values(row);
    if (form_ == target_form::numbers) return numbers_text(numbers, targets_->type() == element_type::f32);
    for (double& number : numbers) number += 0.0;  // The class -0.0 is 0.
    return numbers_text(numbers, false);
  }

  std::vector<double> target_values(std::int64_t row) const override {
    std::vector<double> numbers(static_cast<std::size_t>(targets_->row_size()));
    targets_->copy_row(row, numbers.data());
    return numbers;
  }

private:
  const array& inputs_;
  const array* targets_;
  target_form form_;
  shape input_shape_;
  bool whole_inputs_;
  std::map<std::int64_t, std::int64_t> classes_;
};

class array_source final : public data_source {
public:
  explicit array_source(const data_config& data) : inputs_{data.inputs}, allow_non_finite_{data.allow_non_finite} {
    if (data.targets.empty()) return;
    if (const std::int64_t rows = targets_.emplace(data.targets).rows(); rows != inputs_.rows())
      throw input_error{data.targets, fmt::format("it has {} rows, and {} has {}", rows, data.inputs, inputs_.rows()),
                        "name the targets that belong to these inputs"};
  }

  data_form form() const override { return data_form::arrays; }
  std::int64_t rows() const override { return inputs_.rows(); }

  std::string fingerprint() const override {
    checksum sum;
    sum.add(description());
    sum.add(inputs_.bytes());
    sum.add(targets_.value().bytes());
    return sum.hex();
  }

  std::string description() const override {
    const auto describe = [](const array& numbers) {
      return lowercase(name_of(numbers.type())) + " " + shape_text(numbers.row_shape());
    };
    return fmt::format("inputs {}, targets {}", describe(inputs_), describe(targets_.value()));
  }

  std::vector<const array*> mapped_arrays() const override {
    std::vector<const array*> mapped = arrays();
    std::erase_if(mapped, [](const array* numbers) { return !numbers->is_mapped(); });
    return mapped;
  }

  void check_values(const task_config& task, std::vector<std::string>& notes) const override {
    // The user's own model may take NaN for a gap, and mask it.
    const bool refuses = task.built_in() && !allow_non_finite_;
    std::string fix = "replace it or remove the row; rows count from 0";
    if (refuses && targets_) fix += ". With `allow_non_finite = true`, each step that meets one is rolled back";
    std::vector<std::string> found;
    for (const array* numbers : arrays())
      if (const fault_list faults = non_finite_rows(*numbers, fix); !faults.empty()) found.push_back(faults.text());
    if (refuses && !found.empty()) throw input_error{joined(found, "\n")};
    notes.insert(notes.end(), found.begin(), found.end());
  }

  head_schema learn(const std::vector<training_rows>& training, const task_config& task) const override {
    const array& targets = targets_.value();
    head_schema schema{.input_shape = inputs_.row_shape(), .outputs = targets.row_size()};
    if (task.kind != "classifier") {
      if (classifies(task) ? targets.sizes().size() == 1 || !is_floating(targets.type())
                           : !regresses(task) && !is_floating(targets.type()))
        schema.targets = target_form::whole_numbers;
      return schema;
    }
    // Held-out rows count too, so that a rare class is not lost to the split.
    std::set<std::int64_t> labels;
    for (const training_rows& part : training) {
      const array& column = dynamic_cast<const array_source&>(*part.source).targets_.value();
      check_one_label_a_row(column);
      for (std::int64_t row = 0; row < column.rows() && std::ssize(labels) <= most_classes; ++row)
        if (const double label = number_at(column, row); is_label(label))
          labels.insert(static_cast<std::int64_t>(label));
    }
    if (labels.empty()) labels.insert(0);  // `encode` lists the rows that have no label.
    if (std::ssize(labels) > most_classes)
      throw input_error{targets.file().string(), fmt::format("it has over {} classes", most_classes),
                        "use kind = \"regressor\""};
    schema.targets = target_form::classes;
    schema.outputs = *labels.rbegin() + 1;
    if (*labels.begin() < 0 || schema.outputs > most_classes) {
      for (const std::int64_t label : labels) schema.labels.push_back(std::to_string(label));
      schema.outputs = std::ssize(labels);
    }
    return schema;
  }

  std::unique_ptr<examples> encode(const head_schema& schema, const task_config& task,
                                   std::vector<std::string>& /*notes*/) const override {
    const auto without_ones = [](shape sizes) {
      std::erase(sizes, 1);
      return sizes;
    };
    if (task.built_in() && without_ones(inputs_.row_shape()) != without_ones(schema.input_shape))
      throw input_error{inputs_.file().string(),
                        fmt::format("its rows have the shape {}, and the training data's have {}",
                                    shape_text(inputs_.row_shape()), shape_text(schema.input_shape)),
                        "save it with the rows first, each in the training data's shape"};
    if (targets_ && task.kind == "regressor" && targets_->row_size() != schema.outputs)
      throw input_error{targets_->file().string(),
                        fmt::format("it has {} a row, and the training data has {}",
                                    counted(targets_->row_size(), "number"), schema.outputs),
                        "name the targets that belong to this task"};
    return std::make_unique<array_examples>(inputs_, targets_ ? &*targets_ : nullptr, schema, task.built_in());
  }

private:
  std::vector<const array*> arrays() const {
    return targets_ ? std::vector{&inputs_, &*targets_} : std::vector{&inputs_};
  }

  array inputs_;
  std::optional<array> targets_;
  bool allow_non_finite_;
};

}  // namespace

std::unique_ptr<data_source> load_arrays(const data_config& data) { return std::make_unique<array_source>(data); }

}  // namespace troupe
