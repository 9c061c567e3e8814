#include "runtime/worker/data/table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/worker/data/cell_text.hpp"
#include "runtime/worker/data/record_reader.hpp"

namespace troupe {
namespace {

constexpr std::int64_t cells_per_block = 1 << 15;
constexpr std::size_t most_texts = 100'000;

std::set<std::string> keys_for(const std::vector<std::string>& names) {
  std::set<std::string> keys;
  for (const std::string& name : names) keys.insert(column_key(name));
  return keys;
}

/// One spelling for 1, 1.0 and 1,00, so that a label survives a trip through a spreadsheet. 007 stays as it is.
std::string plain_text(std::string_view cell, number_style style) {
  const bool padded = cell.size() > 1 && cell[0] == '0' && cell[1] != style.decimal;
  const bool plain = cell.size() < 16 && cell.find_first_not_of("0123456789.,-") == std::string_view::npos;
  const auto number = plain && !padded ? parse_number(cell, style.decimal, false) : std::nullopt;
  return number ? fmt::to_string(*number) : repaired_utf8(cell);
}

}  // namespace

table::table(const table_request& request) : file_{request.file}, layout_{find_layout(file_, request.needed)} {
  choose_columns(request);
  std::vector<std::size_t> numeric;
  for (const table_column& column : columns_)
    if (!column.forced_text) numeric.push_back(column.position);
  style_ =
      request.decimal == "auto" ? find_number_style(file_, layout_, numeric) : number_style{request.decimal[0], true};

  rows_per_block_ = std::max<std::int64_t>(1, cells_per_block / std::ssize(columns_));
  std::vector<text_index> known(columns_.size());
  record_reader reader{file_, layout_.delimiter, true};
  while (reader.next()) {
    if (reader.line() <= layout_.header_line) continue;
    check_width(reader);
    if (rows_++ % rows_per_block_ == 0)
      blocks_.emplace_back().reserve(static_cast<std::size_t>(rows_per_block_) * columns_.size());
    for (std::size_t index = 0; index < columns_.size(); ++index)
      blocks_.back().push_back(
          read_cell(reader.cells()[columns_[index].position], reader.line(), columns_[index], known[index]));
  }
  if (rows_ == 0) throw input_error{file_.string(), "there are no rows below the header", "add rows of data"};
  for (const table_column& column : columns_) check_column(column);
}

void table::choose_columns(const table_request& request) {
  const std::string header = fmt::format("{}:{}", file_.string(), layout_.header_line);
  const std::set<std::string> present = keys_for(layout_.names);
  for (const auto* names : {&request.needed, &request.ignored, &request.text})
    for (const std::string& name : *names)
      if (!present.contains(column_key(name)))
        throw input_error{header, "there is no column " + quoted_value(name), suggestion(name, layout_.names)};

  const std::set<std::string> needed = keys_for(request.needed);
  const std::set<std::string> ignored = keys_for(request.ignored);
  const std::set<std::string> text = keys_for(request.text);
  for (std::size_t position = 0; position < layout_.names.size(); ++position) {
    const std::string& name = layout_.names[position];
    const std::string key = column_key(name);
    if (!needed.contains(key) && (request.only_needed || ignored.contains(key))) continue;
    // pandas and R write their row numbers so.
    if (position == 0 && (name.empty() || key == "unnamed:0")) {
      unnamed_index_ = true;
      continue;
    }
    if (!name.empty() && !by_key_.emplace(key, columns_.size()).second)
      throw input_error{header, "two columns are named " + quoted_value(name), "rename or remove one of them"};
    columns_.push_back({.name = name, .position = position, .forced_text = text.contains(key)});
  }
}

void table::check_width(const record_reader& reader) const {
  const std::vector<std::string_view>& cells = reader.cells();
  const std::size_t width = layout_.names.size();
  const auto is_empty = [](std::string_view cell) { return cell.empty(); };
  if (cells.size() >= width && std::all_of(cells.begin() + static_cast<std::ptrdiff_t>(width), cells.end(), is_empty))
    return;
  throw input_error{reader.where(),
                    fmt::format("this row has {}, and the header on line {} has {}", counted(std::ssize(cells), "cell"),
                                layout_.header_line, width),
                    cells.size() > width ? "put quotes round a cell that holds the delimiter, or name the extra column"
                                         : "complete the row, or remove it if it is a note or a total"};
}

double table::read_cell(std::string_view cell, std::int64_t line, table_column& column, text_index& known) const {
  if (!column.forced_text) {
    if (const auto number = parse_number(cell, style_.decimal, style_.grouped)) {
      if (column.number_cells++ == 0) column.first_number_line = line;
      return *number;
    }
  }
  if (is_missing(cell)) {
    if (column.missing_cells++ == 0) column.first_missing_line = line;
    return std::numeric_limits<double>::quiet_NaN();
  }
  ++column.text_cells;
  const auto [entry, added] = known.try_emplace(plain_text(cell, style_), column.texts.size());
  if (added) {
    column.texts.push_back(entry->first);
    column.text_lines.push_back(line);
    if (column.texts.size() > most_texts) {
      check_column(column);
      throw input_error{where(line, column), fmt::format("it has over {} different texts", most_texts),
                        "if it names or dates the rows, add it to `ignore`"};
    }
  }
  return static_cast<double>(entry->second);
}

void table::check_column(const table_column& column) const {
  const std::string as_text =
      fmt::format("if the column is text, add `categorical = [\"{}\"]`", printable(column.name));
  if (column.name.empty() && column.missing_cells < rows_)
    throw input_error{fmt::format("{}:{}", file_.string(), layout_.header_line),
                      fmt::format("column {} has values but no name", column.position + 1), "name it in the header"};
  if (column.forced_text || column.texts.empty()) return;
  const std::string place = where(column.text_lines.front(), column);
  const std::string& first = column.texts.front();
  if (column.number_cells > 0) {
    const bool other_mark = parse_number(first, style_.decimal == '.' ? ',' : '.', true).has_value();
    throw input_error{place,
                      fmt::format("{} is not a number, but the column holds {}, from line {}", quoted_value(first),
                                  counted(column.number_cells, "number"), column.first_number_line),
                      other_mark
                          ? R"(use one decimal mark throughout, and name it with `decimal = "."` or `decimal = ","`)"
                          : "correct the cell, or leave it empty if the value is missing; " + as_text};
  }
  if (std::ranges::count_if(column.texts, looks_like_amount) * 2 > std::ssize(column.texts))
    throw input_error{place, quoted_value(first) + " looks like a number, but is not a plain one",
                      "save the column without currency, per cent signs or other formatting; " + as_text};
}

std::size_t table::column_named(const std::string& name) const {
  if (const auto found = by_key_.find(column_key(name)); found != by_key_.end()) return found->second;
  const auto near = closest(name, layout_.names);
  throw input_error{fmt::format("{}:{}", file_.string(), layout_.header_line),
                    fmt::format("the training data has a column {}, and this file has none in use", quoted_value(name)),
                    near && *near != name ? "is " + quoted_value(*near) + " meant? Then rename it"
                                          : "add the column, or `ignore` it in every data set"};
}

std::string table::where(std::int64_t line, const table_column& column) const {
  return fmt::format("{}:{}: column {}", file_.string(), line, quoted_value(column.name));
}

}  // namespace troupe
