#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/input_file.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/worker/data/table_schema.hpp"

namespace troupe {
namespace {

using part = batch_memory::part;

constexpr std::int64_t unknown = -1;

/// For each of a column's texts, its place in `known`. Spreadsheets turn True into TRUE, so case is a second choice.
std::vector<std::int64_t> places_in(const std::vector<std::string>& known, const std::vector<std::string>& texts) {
  std::map<std::string, std::int64_t> exact;
  std::map<std::string, std::int64_t> caseless;
  for (const std::string& text : known) {
    caseless.emplace(lowercase(text), exact.size());
    exact.emplace(text, exact.size());
  }
  std::vector<std::int64_t> places;
  places.reserve(texts.size());
  for (const std::string& text : texts) {
    const auto near = caseless.find(lowercase(text));
    places.push_back(near == caseless.end() ? unknown : near->second);
    if (exact.contains(text)) places.back() = exact.at(text);
  }
  return places;
}

void check_numbers(const table& cells, const table_column& column) {
  if (!column.texts.empty())
    throw input_error{cells.where(column.text_lines.front(), column),
                      quoted_value(column.texts.front()) + " is not a number",
                      "this task needs numbers in this column, as in its training data; correct the cell"};
}

/// Encodes a batch at a time, so that one-hot columns never take more memory than their cells.
class table_examples final : public examples {
public:
  table_examples(const table& cells, const std::string& target, head_schema schema, std::vector<std::string>& notes)
      : cells_{cells}, schema_{std::move(schema)} {
    if (cells.has_unnamed_index())
      notes.push_back(cells.file().string() +
                      ": the first column has no name, so it is taken for row numbers and left out");
    for (const column_schema& column : schema_.columns) inputs_.push_back(bind_input(column, notes));
    if (!target.empty()) bind_target(target);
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

private:
  struct input {
    std::size_t column;
    std::vector<std::int64_t> categories;  // For each of the column's texts.
    std::int64_t commonest;
  };

  input bind_input(const column_schema& learned, std::vector<std::string>& notes) const {
    const std::size_t index = cells_.column_named(learned.name);
    const table_column& column = cells_.columns()[index];
    const bool numeric = learned.categories.empty();
    if (numeric) check_numbers(cells_, column);
    if (!numeric && column.number_cells > 0)
      throw input_error{cells_.where(column.first_number_line, column),
                        "this is a number, and the training data has text here",
                        "correct the cell, or add the column to `categorical` in this data set too"};
    if (column.missing_cells > 0)
      notes.push_back(fmt::format("{}: {} filled in with the training data's {}",
                                  cells_.where(column.first_missing_line, column),
                                  counted(column.missing_cells, "missing cell"), numeric ? "mean" : "commonest text"));
    input bound{index, places_in(learned.categories, column.texts),
                places_in(learned.categories, {learned.commonest}).front()};
    if (const auto unseen = std::ranges::find(bound.categories, unknown); unseen != bound.categories.end()) {
      const auto text = static_cast<std::size_t>(unseen - bound.categories.begin());
      notes.push_back(fmt::format("{}: {} that the training rows lack, such as {}, will be fed as all zeros",
                                  cells_.where(column.text_lines[text], column),
                                  counted(std::ranges::count(bound.categories, unknown), "text"),
                                  quoted_value(column.texts[text])));
    }
    return bound;
  }

  void bind_target(const std::string& name) {
    const table_column& column = cells_.columns()[target_.emplace(cells_.column_named(name))];
    if (column.missing_cells > 0)
      throw input_error{cells_.where(column.first_missing_line, column),
                        fmt::format("the target is missing ({} in all)", counted(column.missing_cells, "row")),
                        "fill it in, or remove the row"};
    if (schema_.targets != target_form::classes) return check_numbers(cells_, column);
    if (column.number_cells > 0)
      throw input_error{cells_.where(column.first_number_line, column),
                        "this is a number, and the training labels are text",
                        "use the same labels, or add the column to `categorical` in this data set too"};
    classes_ = places_in(schema_.labels, column.texts);
    for (std::size_t text = 0; text < classes_.size(); ++text)
      if (classes_[text] == unknown)
        throw input_error{cells_.where(column.text_lines[text], column),
                          "the training data has no class " + quoted_value(column.texts[text]),
                          suggestion(column.texts[text], schema_.labels)};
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
      if (hot != unknown) into[hot] = 1;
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
  table_source(const table_request& request, std::string target) : cells_{request}, target_{std::move(target)} {}

  data_form form() const override { return data_form::table; }
  std::int64_t rows() const override { return cells_.rows(); }
  std::string fingerprint() const override { return content_fingerprint(cells_.file()); }
  std::string description() const override { return counted(std::ssize(cells_.columns()), "column"); }

  head_schema learn(const std::vector<training_rows>& training, const task_config& task) const override {
    std::vector<table_rows> tables;
    for (const training_rows& part : training) {
      const auto& source = dynamic_cast<const table_source&>(*part.source);
      tables.push_back({&source.cells_, part.rows, source.target_});
    }
    return learn_table_schema(tables, task);
  }

  std::unique_ptr<examples> encode(const head_schema& schema, const task_config& /*task*/,
                                   std::vector<std::string>& notes) const override {
    return std::make_unique<table_examples>(cells_, target_, schema, notes);
  }

private:
  table cells_;
  std::string target_;
};

}  // namespace

std::unique_ptr<data_source> load_table(const data_config& data, const task_config& task) {
  table_request request{.file = data.file,
                        .needed = {data.target},
                        .ignored = data.ignore,
                        .text = data.categorical,
                        .decimal = data.decimal};
  if (classifies(task)) request.text.push_back(data.target);
  return std::make_unique<table_source>(request, data.target);
}

std::unique_ptr<data_source> load_table_to_predict(const std::string& file, const std::string& decimal,
                                                   const head_schema& schema) {
  table_request request{.file = file, .only_needed = true, .decimal = decimal};
  for (const column_schema& column : schema.columns) {
    request.needed.push_back(column.name);
    if (!column.categories.empty()) request.text.push_back(column.name);
  }
  return std::make_unique<table_source>(request, "");
}

}  // namespace troupe
