#include "runtime/worker/data/table_schema.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/worker/data/cell_text.hpp"
#include "runtime/worker/data/encoding.hpp"
#include "runtime/worker/data/spellings.hpp"

namespace troupe {
namespace {

constexpr std::size_t most_categories_unasked = 1000;

/// Sums are taken about the first value, which keeps their precision when the values are large and close together.
struct column_totals {
  double origin = 0;
  double count = 0;
  double sum = 0;
  double squares = 0;
  bool all_whole = true;
  std::map<std::pair<std::string, std::string>, std::int64_t> texts;  // By shortest spelling, then as spelled.

  void add(double value) {
    if (count++ == 0) origin = value;
    sum += value - origin;
    squares += (value - origin) * (value - origin);
    all_whole = all_whole && value == std::floor(value);
  }
};

/// Gives a number or a text the spelling that the first training file has for it, unless some file has two for it.
class spelling_book {
public:
  void learn(const table_column& column, bool keeps_forms) {
    keeps_forms_ = keeps_forms;
    std::set<std::string> in_this_file;
    for (const std::string& text : column.texts) {
      const std::string shortest = key_for(text);
      first_.emplace(shortest, text);
      if (!in_this_file.insert(shortest).second) apart_.insert(shortest);
    }
  }

  /// Its shortest spelling, which decides the order, and its own.
  std::pair<std::string, std::string> entry_for(const std::string& text) const {
    const std::string shortest = key_for(text);
    return {shortest, apart_.contains(shortest) ? text : first_.at(shortest)};
  }

private:
  std::string key_for(const std::string& text) const { return shortest_spelling(keeps_forms_ ? text : composed(text)); }

  bool keeps_forms_ = false;
  std::map<std::string, std::string> first_;
  std::set<std::string> apart_;
};

/// For each of `inputs`, and last for the target.
std::vector<spelling_book> spellings_in(const std::vector<table_rows>& training,
                                        const std::vector<std::string>& inputs) {
  std::vector<spelling_book> books(inputs.size() + 1);
  for (const table_rows& part : training)
    for (std::size_t index = 0; index < books.size(); ++index)
      books[index].learn(
          part.cells->columns()[part.cells->column_named(index < inputs.size() ? inputs[index] : part.target)],
          part.cells->request().keep_unicode_forms);
  return books;
}

std::vector<column_totals> add_up(const std::vector<table_rows>& training, const std::vector<std::string>& inputs,
                                  const std::vector<spelling_book>& books) {
  std::vector<column_totals> totals(inputs.size() + 1);
  for (const table_rows& part : training) {
    std::vector<std::size_t> places;
    std::vector<std::vector<std::int64_t>> uses;
    for (std::size_t index = 0; index < totals.size(); ++index) {
      places.push_back(part.cells->column_named(index < inputs.size() ? inputs[index] : part.target));
      uses.emplace_back(part.cells->columns()[places.back()].texts.size());
    }
    for (const std::int64_t row : part.rows) {
      const double* cells = part.cells->row(row);
      for (std::size_t index = 0; index < totals.size(); ++index) {
        const double cell = cells[places[index]];
        if (std::isnan(cell)) continue;
        if (uses[index].empty()) {
          totals[index].add(cell);
        } else {
          ++uses[index][static_cast<std::size_t>(cell)];
        }
      }
    }
    for (std::size_t index = 0; index < totals.size(); ++index)
      for (std::size_t text = 0; text < uses[index].size(); ++text)
        if (uses[index][text] > 0)
          totals[index].texts[books[index].entry_for(part.cells->columns()[places[index]].texts[text])] +=
              uses[index][text];
  }
  return totals;
}

column_schema schema_from(const std::string& name, const column_totals& totals) {
  column_schema column{.name = name};
  for (const auto& [spellings, uses] : totals.texts) column.categories.push_back(spellings.second);
  if (!totals.texts.empty()) {
    column.commonest =
        std::ranges::max_element(totals.texts, {}, [](const auto& text) { return text.second; })->first.second;
  } else if (totals.count > 0) {
    const double shift = totals.sum / totals.count;
    const double spread = std::sqrt(std::max(0.0, (totals.squares / totals.count) - (shift * shift)));
    column.mean = totals.origin + shift;
    column.scale = spread > 0 ? spread : 1;
  }
  return column;
}

void check_scale(const table& cells, const column_schema& learned, fault_list& faults) {
  const table_column& column = cells.columns()[cells.column_named(learned.name)];
  if (!std::isfinite(learned.mean) || !std::isfinite(learned.scale))
    faults.add(column.largest_line,
               {cells.where(column.largest_line, column), "its numbers are too large to scale", "rescale the column"});
}

void check_variety(const table& cells, const column_schema& learned, fault_list& faults) {
  const table_column& column = cells.columns()[cells.column_named(learned.name)];
  const bool mostly_unique = column.text_cells.count >= 50 && std::ssize(column.texts) * 2 > column.text_cells.count;
  if (!column.forced_text && (mostly_unique || column.texts.size() > most_categories_unasked))
    faults.add(
        column.text_lines.front(),
        {cells.where(column.text_lines.front(), column),
         fmt::format("it has {} different texts, such as {}, and each would become an input", column.texts.size(),
                     quoted_value(column.texts.front())),
         share_a_unit(column.texts)
             ? "if they are numbers, take the unit off; if not, add it to `categorical`"
             : "if it names or dates the rows, add it to `ignore`; if they are categories, add it to `categorical`"});
}

/// Held-out rows count too, so that a rare class is not lost to the split. Numbers are put in their own order.
std::vector<std::string> labels_in(const std::vector<table_rows>& training, const spelling_book& book) {
  std::set<std::pair<double, std::pair<std::string, std::string>>> ordered;
  for (const table_rows& part : training)
    for (const std::string& text : part.cells->columns()[part.cells->column_named(part.target)].texts)
      ordered.emplace(parse_number(text, '.', false).value_or(INFINITY), book.entry_for(text));
  std::vector<std::string> labels;
  labels.reserve(ordered.size());
  for (const auto& [number, spellings] : ordered) labels.push_back(spellings.second);
  return labels;
}

}  // namespace

head_schema learn_table_schema(const std::vector<table_rows>& training, const task_config& task) {
  const table& first = *training.front().cells;
  const table_column& target = first.columns()[first.column_named(training.front().target)];
  std::vector<std::string> inputs;
  for (const table_column& column : first.columns())
    if (&column != &target && column.missing_cells.count < first.rows()) inputs.push_back(column.name);
  if (inputs.empty())
    throw input_error{first.file().string(), "there is no input column beside the target",
                      "add columns, and separate them with commas, semicolons or tabs"};
  // The user's own model expects the file's order. Ours should not change when someone moves a column.
  if (task.built_in()) std::ranges::sort(inputs, {}, column_key);

  const std::vector<spelling_book> books = spellings_in(training, inputs);
  const std::vector<column_totals> totals = add_up(training, inputs, books);
  head_schema schema{.form = data_form::table,
                     .input_shape = {0},
                     .outputs = 1,
                     .target = {.name = target.name},
                     .missing = first.request().missing,
                     .spellings_apart = !first.request().merge_spellings};
  fault_list faults;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const column_schema& column = schema.columns.emplace_back(schema_from(inputs[index], totals[index]));
    check_scale(first, column, faults);
    check_variety(first, column, faults);
    schema.input_shape.front() += std::max<std::int64_t>(1, std::ssize(column.categories));
  }
  if (!target.texts.empty() && !regresses(task)) {
    schema.targets = target_form::classes;
    schema.labels = labels_in(training, books.back());
    schema.outputs = std::ssize(schema.labels);
  } else if (task.kind == "regressor") {
    schema.target = schema_from(target.name, totals.back());
    check_scale(first, schema.target, faults);
  } else if (!regresses(task) && totals.back().all_whole) {
    schema.targets = target_form::whole_numbers;
  }
  faults.refuse_any();
  return schema;
}

}  // namespace troupe
