#include "runtime/worker/data/table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/worker/data/cell_text.hpp"
#include "runtime/worker/data/record_reader.hpp"
#include "runtime/worker/data/spellings.hpp"

namespace troupe {
namespace {

constexpr std::int64_t cells_per_block = 1 << 15;
constexpr std::size_t most_texts = 100'000;
constexpr std::size_t most_missing_words = 5;
constexpr std::size_t longest_sample = 200;

std::set<std::string> keys_for(const std::vector<std::string>& names) {
  std::set<std::string> keys;
  for (const std::string& name : names) keys.insert(column_key(name));
  return keys;
}

std::string as_text_fix(const table_column& column) {
  return fmt::format("if the column is text, add `categorical = [\"{}\"]`", printable(column.name));
}

}  // namespace

void cell_tally::add(std::int64_t line, std::string_view cell) {
  if (++count <= static_cast<std::int64_t>(fault_list::most_listed))
    first.push_back({line, repaired_utf8(cell).substr(0, longest_sample)});
}

table::table(table_request request)
    : request_{std::move(request)},
      layout_{request_.names.empty() ? find_layout(file(), request_.needed) : layout_with(file(), request_.names)} {
  choose_columns();
  std::vector<std::size_t> numeric;
  for (const table_column& column : columns_)
    if (!column.forced_text) numeric.push_back(column.position);
  style_ = request_.decimal == "auto" ? find_number_style(file(), layout_, numeric)
                                      : number_style{request_.decimal[0], true};
  for (const std::string& word : request_.missing.value_or(std::vector<std::string>{}))
    if (const auto number = parse_number(word, '.', false)) missing_numbers_.push_back(*number);

  fault_list faults;
  read_rows(faults);
  if (rows_ == 0 && faults.empty())
    throw input_error{file().string(), "there are no rows below the header", "add rows of data"};
  for (const table_column& column : columns_) check_column(column, faults);
  faults.refuse_any();
}

void table::choose_columns() {
  fault_list faults;
  const std::set<std::string> present = keys_for(layout_.names);
  std::set<std::string> absent;
  for (const auto* names : {&request_.needed, &request_.ignored, &request_.text})
    for (const std::string& name : *names)
      if (!present.contains(column_key(name)) && absent.insert(name).second)
        faults.add(0, {where_header(), "there is no column " + quoted_value(name), suggestion(name, layout_.names)});

  const std::set<std::string> needed = keys_for(request_.needed);
  const std::set<std::string> ignored = keys_for(request_.ignored);
  const std::set<std::string> text = keys_for(request_.text);
  for (std::size_t position = 0; position < layout_.names.size(); ++position) {
    const std::string& name = layout_.names[position];
    const std::string key = column_key(name);
    if (!needed.contains(key) && (request_.only_needed || ignored.contains(key))) continue;
    // pandas and R write their row numbers so.
    if (position == 0 && (name.empty() || key == "unnamed:0")) {
      unnamed_index_ = true;
      continue;
    }
    if (!name.empty() && !by_key_.emplace(key, columns_.size()).second)
      faults.add(0, {where_header(), "two columns are named " + quoted_value(name),
                     request_.names.empty() ? std::string{"rename or remove one of them; "} + no_header_fix
                                            : "give each its own name in `columns`"});
    columns_.push_back({.name = name, .position = position, .forced_text = text.contains(key)});
  }
  faults.refuse_any();
}

void table::read_rows(fault_list& faults) {
  rows_per_block_ = std::max<std::int64_t>(1, cells_per_block / std::ssize(columns_));
  std::vector<text_index> known(columns_.size());
  record_reader reader{file(), layout_.delimiter, true};
  try {
    while (reader.next()) {
      if (reader.line() <= layout_.header_line) continue;
      if (!fills(reader.cells(), layout_.names.size())) {
        faults.add_next(reader.line(), [&] { return wrong_width(reader); });
        continue;
      }
      if (rows_++ % rows_per_block_ == 0)
        blocks_.emplace_back().reserve(static_cast<std::size_t>(rows_per_block_) * columns_.size());
      for (std::size_t index = 0; index < columns_.size(); ++index)
        blocks_.back().push_back(
            read_cell(reader.cells()[columns_[index].position], reader.line(), columns_[index], known[index]));
    }
  } catch (const input_error& last) {
    faults.add(reader.line(), last);
  }
}

input_error table::wrong_width(const record_reader& reader) const {
  const std::size_t width = layout_.names.size();
  const std::string expected = layout_.has_header ? fmt::format("the header on line {} has", layout_.header_line)
                                                  : std::string{"`columns` names"};
  return {reader.where(),
          fmt::format("this row has {}, and {} {}", counted(std::ssize(reader.cells()), "cell"), expected, width),
          reader.cells().size() > width ? "put quotes round a cell that holds the delimiter, or name the extra column"
                                        : "complete the row, or remove it if it is a note or a total"};
}

bool table::is_missing_word(std::string_view cell) const {
  if (!request_.missing) return is_missing(cell);
  return cell.empty() || std::ranges::count(*request_.missing, repaired_utf8(cell)) > 0;
}

double table::read_cell(std::string_view cell, std::int64_t line, table_column& column, text_index& known) const {
  const auto number = column.forced_text && missing_numbers_.empty()
                          ? std::nullopt
                          : parse_number(cell, style_.decimal, style_.grouped);
  const bool stands_for_missing = number && std::ranges::count(missing_numbers_, *number) > 0;
  if (number && !column.forced_text && !stands_for_missing) {
    column.number_cells.add(line, cell);
    if (std::abs(*number) > column.largest) {
      column.largest = std::abs(*number);
      column.largest_line = line;
    }
    return *number;
  }
  if (stands_for_missing || is_missing_word(cell)) {
    column.missing_cells.add(line, cell);
    if (!cell.empty() && column.missing_words.size() < most_missing_words)
      if (std::string word = repaired_utf8(cell); std::ranges::count(column.missing_words, word) == 0)
        column.missing_words.push_back(std::move(word));
    return std::numeric_limits<double>::quiet_NaN();
  }
  column.text_cells.add(line, cell);
  std::string text = request_.merge_spellings ? shortest_spelling(repaired_utf8(cell), style_.decimal)
                                              : spelling_of(cell, style_.decimal);
  const auto [entry, added] =
      known.try_emplace(request_.keep_unicode_forms ? text : composed(text), column.texts.size());
  if (added) {
    column.texts.push_back(std::move(text));
    column.text_lines.push_back(line);
    if (column.texts.size() > most_texts)
      throw input_error{where(line, column), fmt::format("it has over {} different texts", most_texts),
                        "if it names or dates the rows, add it to `ignore`"};
  }
  return static_cast<double>(entry->second);
}

std::string table::fix_for_stray_word(const cell_sample& cell, const table_column& column) const {
  if (cell.text == column.name) return "this row repeats the header, so remove it";
  if (!layout_.has_header && cell.line < column.number_cells.first.front().line)
    return "if this row is a header, remove it or `columns`; " + as_text_fix(column);
  if (parse_number(cell.text, style_.decimal == '.' ? ',' : '.', true))
    return R"(use one decimal mark throughout, and name it with `decimal = "."` or `decimal = ","`)";
  return "correct the cell, or list its text in `missing` if it stands for no value; " + as_text_fix(column);
}

void table::check_column(const table_column& column, fault_list& faults) const {
  if (column.name.empty() && column.missing_cells.count < rows_)
    faults.add(0, {where_header(), fmt::format("column {} has values but no name", column.position + 1),
                   "name it in the header"});
  if (!request_.target.empty() && column_key(column.name) == column_key(request_.target))
    blame(column.missing_cells, faults, [&](const cell_sample& cell) -> input_error {
      if (cell.text.empty())
        return {where(cell.line, column), "the target is missing",
                "fill it in, or remove the row if it is a note or a total"};
      return {where(cell.line, column), "the target is missing: it is " + quoted_value(cell.text),
              "fill it in, or remove the row; if that is a label, leave it out of `missing`, as in `missing = []`"};
    });
  if (column.forced_text || column.texts.empty()) return;
  if (column.number_cells.count > 0) {
    blame(column.text_cells, faults, [&](const cell_sample& cell) -> input_error {
      return {where(cell.line, column),
              fmt::format("{} is not a number, but the column holds {}, from line {}", quoted_value(cell.text),
                          counted(column.number_cells.count, "number"), column.number_cells.first.front().line),
              fix_for_stray_word(cell, column)};
    });
  } else if (std::ranges::count_if(column.texts, looks_like_amount) * 2 > std::ssize(column.texts)) {
    const cell_sample& first = column.text_cells.first.front();
    faults.add(first.line,
               {where(first.line, column), quoted_value(first.text) + " looks like a number, but is not a plain one",
                "save the column without currency, per cent signs or other formatting; " + as_text_fix(column)});
  }
}

std::size_t table::column_named(const std::string& name) const {
  if (const auto found = by_key_.find(column_key(name)); found != by_key_.end()) return found->second;
  const auto near = closest(name, layout_.names);
  throw input_error{where_header(),
                    fmt::format("the training data has a column {}, and this file has none in use", quoted_value(name)),
                    near && *near != name ? "is " + quoted_value(*near) + " meant? Then rename it"
                                          : "add the column, or `ignore` it in every data set"};
}

std::string table::where(std::int64_t line, const table_column& column) const {
  return fmt::format("{}:{}: column {}", file().string(), line, quoted_value(column.name));
}

std::string table::where_header() const {
  return layout_.has_header ? fmt::format("{}:{}", file().string(), layout_.header_line) : file().string();
}

}  // namespace troupe
