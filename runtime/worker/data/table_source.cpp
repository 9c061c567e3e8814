#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/input_file.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/worker/data/spellings.hpp"
#include "runtime/worker/data/table_doubts.hpp"
#include "runtime/worker/data/table_schema.hpp"

namespace troupe {
namespace {

using part = batch_memory::part;

void check_numbers(const table& cells, const table_column& column, const column_schema& learned, fault_list& faults) {
  table::blame(column.text_cells, faults, [&](const cell_sample& cell) -> input_error {
    return {cells.where(cell.line, column), quoted_value(cell.text) + " is not a number",
            "this task needs numbers in this column, as in its training data; correct the cell"};
  });
  if ((column.largest - std::abs(learned.mean)) / learned.scale > std::numeric_limits<float>::max())
    faults.add(column.largest_line, {cells.where(column.largest_line, column),
                                     "this number is not finite in the float32 that the model gets",
                                     "correct the cell, or list it in `missing` if it stands for no value"});
}

void check_texts(const table& cells, const table_column& column, fault_list& faults) {
  table::blame(column.number_cells, faults, [&](const cell_sample& cell) -> input_error {
    return {cells.where(cell.line, column), "this is a number, and the training data has text here",
            "correct the cell, or add the column to `categorical` in this data set too"};
  });
}

std::string missing_note(const table& cells, const table_column& column, bool numeric) {
  std::string note = fmt::format(
      "{}: {} filled in with the training data's {}", cells.where(column.missing_cells.first.front().line, column),
      counted(column.missing_cells.count, "missing cell"), numeric ? "mean" : "commonest text");
  if (column.missing_words.empty()) return note;
  std::vector<std::string> words;
  std::ranges::transform(column.missing_words, std::back_inserter(words), quoted_value);
  note += "; taken for missing: " + joined(words);
  if (!numeric && !cells.request().missing) note += " (to keep that as a category, set `missing = []`)";
  return note;
}

/// Encodes a batch at a time, so that one-hot columns never take more memory than their cells.
class table_examples final : public examples {
public:
  table_examples(const table& cells, const std::string& target, head_schema schema, std::vector<std::string>& notes)
      : cells_{cells}, schema_{std::move(schema)} {
    std::ranges::move(doubts_about(cells), std::back_inserter(notes));
    fault_list faults;
    for (const column_schema& column : schema_.columns) {
      try {
        inputs_.push_back(bind_input(column, notes, faults));
      } catch (const input_error& absent) {
        faults.add(0, absent);
      }
    }
    if (!target.empty()) bind_target(target, faults);
    faults.refuse_any();
    for (std::size_t index = 0; index < cells.columns().size(); ++index)
      if (const table_column& column = cells.columns()[index]; !column.name.empty() &&
                                                               column.missing_cells.count == cells.rows() &&
                                                               std::ranges::count(inputs_, index, &input::column) == 0)
        notes.push_back(fmt::format("{}: column {} has no values, so it is left out", cells.where_header(),
                                    quoted_value(column.name)));
  }

  void gather(row_list rows, batch_memory& batch) const override {
    const std::int64_t width = schema_.input_shape.front();
    float* into = batch.floats(part::inputs, {std::ssize(rows), width});
    std::fill_n(into, std::ssize(rows) * width, 0.0F);
    for (const std::int64_t row : rows) encode_row(cells_.row(row), std::exchange(into, into + width));
    if (!target_) return;
    if (schema_.targets == target_form::numbers) {
      float* numbers = batch.floats(part::targets, {std::ssize(rows)});
      for (const std::int64_t row : rows)
        *numbers++ = static_cast<float>((cells_.row(row)[*target_] - schema_.target.mean) / schema_.target.scale);
      return;
    }
    std::int64_t* numbers = batch.integers(part::targets, {std::ssize(rows)});
    for (const std::int64_t row : rows) *numbers++ = whole_target(row);
  }

  std::string reference(std::int64_t row) const override {
    if (schema_.targets == target_form::classes) return schema_.labels[static_cast<std::size_t>(whole_target(row))];
    return fmt::to_string(cells_.row(row)[target_.value()]);
  }

  std::vector<double> target_values(std::int64_t row) const override {
    if (schema_.targets == target_form::classes) return {};
    return {cells_.row(row)[target_.value()]};
  }

private:
  struct input {
    std::size_t column;
    std::vector<std::int64_t> categories;  // For each of the column's texts.
    std::int64_t commonest;
  };

  input bind_input(const column_schema& learned, std::vector<std::string>& notes, fault_list& faults) const {
    const std::size_t index = cells_.column_named(learned.name);
    const table_column& column = cells_.columns()[index];
    const bool numeric = learned.categories.empty();
    numeric ? check_numbers(cells_, column, learned, faults) : check_texts(cells_, column, faults);
    if (column.missing_cells.count > 0) notes.push_back(missing_note(cells_, column, numeric));
    input bound{index, places_in(learned.categories, column.texts),
                places_in(learned.categories, {learned.commonest}).front()};
    if (const auto unseen = std::ranges::find(bound.categories, no_place); unseen != bound.categories.end()) {
      const auto text = static_cast<std::size_t>(unseen - bound.categories.begin());
      notes.push_back(fmt::format("{}: {} that the training rows lack, such as {}, will be fed as all zeros",
                                  cells_.where(column.text_lines[text], column),
                                  counted(std::ranges::count(bound.categories, no_place), "text"),
                                  quoted_value(column.texts[text])));
    }
    return bound;
  }

  void bind_target(const std::string& name, fault_list& faults) {
    const table_column& column = cells_.columns()[target_.emplace(cells_.column_named(name))];
    if (schema_.targets != target_form::classes) return check_numbers(cells_, column, schema_.target, faults);
    check_texts(cells_, column, faults);
    classes_ = places_in(schema_.labels, column.texts);
    for (std::size_t text = 0; text < classes_.size(); ++text)
      if (classes_[text] == no_place)
        faults.add_next(column.text_lines[text], [&]() -> input_error {
          return {cells_.where(column.text_lines[text], column),
                  "the training data has no class " + quoted_value(column.texts[text]),
                  suggestion(column.texts[text], schema_.labels)};
        });
  }

  void encode_row(const double* row, float* into) const {
    for (std::size_t index = 0; index < inputs_.size(); ++index) {
      const column_schema& column = schema_.columns[index];
      const double cell = row[inputs_[index].column];
      if (column.categories.empty()) {
        *into++ = std::isnan(cell) ? 0.0F : static_cast<float>((cell - column.mean) / column.scale);
        continue;
      }
      const std::int64_t hot =
          std::isnan(cell) ? inputs_[index].commonest : inputs_[index].categories[static_cast<std::size_t>(cell)];
      if (hot != no_place) into[hot] = 1;
      into += column.categories.size();
    }
  }

  std::int64_t whole_target(std::int64_t row) const {
    const double cell = cells_.row(row)[target_.value()];
    return classes_.empty() ? std::llround(cell) : classes_[static_cast<std::size_t>(cell)];
  }

  const table& cells_;
  head_schema schema_;
  std::vector<input> inputs_;
  std::optional<std::size_t> target_;
  std::vector<std::int64_t> classes_;
};

class table_source final : public data_source {
public:
  explicit table_source(table_request request) : cells_{std::move(request)} {}

  data_form form() const override { return data_form::table; }
  std::int64_t rows() const override { return cells_.rows(); }
  std::string fingerprint() const override { return content_fingerprint(cells_.file()); }
  std::string description() const override { return counted(std::ssize(cells_.columns()), "column"); }

  head_schema learn(const std::vector<training_rows>& training, const task_config& task) const override {
    std::vector<table_rows> tables;
    for (const training_rows& part : training) {
      const auto& source = dynamic_cast<const table_source&>(*part.source);
      tables.push_back({&source.cells_, part.rows, source.cells_.request().target});
    }
    return learn_table_schema(tables, task);
  }

  std::unique_ptr<examples> encode(const head_schema& schema, const task_config& /*task*/,
                                   std::vector<std::string>& notes) const override {
    return std::make_unique<table_examples>(cells_, cells_.request().target, schema, notes);
  }

private:
  table cells_;
};

}  // namespace

std::unique_ptr<data_source> load_table(const data_config& data, const task_config& task) {
  table_request request{.file = data.file,
                        .names = data.columns,
                        .needed = {data.target},
                        .target = data.target,
                        .ignored = data.ignore,
                        .text = data.categorical,
                        .decimal = data.decimal,
                        .missing = data.missing,
                        .merge_spellings = data.merge_spellings,
                        .allow_total_row = data.allow_total_row,
                        .keep_unicode_forms = data.keep_unicode_forms};
  if (classifies(task)) request.text.push_back(data.target);
  return std::make_unique<table_source>(std::move(request));
}

std::unique_ptr<data_source> load_table_to_predict(const data_config& data, const head_schema& schema) {
  table_request request{.file = data.file,
                        .names = data.columns,
                        .only_needed = true,
                        .decimal = data.decimal,
                        .missing = data.missing ? data.missing : schema.missing,
                        .merge_spellings = !schema.spellings_apart,
                        // A total gets a prediction like any row, and each form finds its place among the categories.
                        .allow_total_row = true,
                        .keep_unicode_forms = true};
  for (const column_schema& column : schema.columns) {
    request.needed.push_back(column.name);
    if (!column.categories.empty()) request.text.push_back(column.name);
  }
  return std::make_unique<table_source>(std::move(request));
}

}  // namespace troupe
