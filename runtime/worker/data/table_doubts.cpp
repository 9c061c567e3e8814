#include "runtime/worker/data/table_doubts.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/worker/data/cell_text.hpp"
#include "runtime/worker/data/spellings.hpp"

namespace troupe {
namespace {

/// As pandas names columns that have no names, or from 1.
bool counts_up(const std::vector<std::string>& names) {
  int next = names.front() == "1" ? 1 : 0;
  return std::ranges::all_of(names,
                             [&](const std::string& name) { return name.empty() || name == std::to_string(next++); });
}

/// Whether the header would pass for one more row.
bool header_looks_like_data(const table& cells, const table_column& target) {
  const auto is_number = [&](const std::string& text) {
    return parse_number(text, cells.style().decimal, cells.style().grouped).has_value();
  };
  const auto belies = [&](const table_column& column) {
    return column.number_cells.count > 0 && !is_number(column.name) && !is_missing(column.name);
  };
  if (counts_up(cells.layout().names) || std::ranges::any_of(cells.columns(), belies)) return false;
  return target.texts.empty() || std::ranges::count(target.texts, target.name) > 0 ||
         (is_number(target.name) && parse_number(target.texts.front(), '.', false));
}

void doubt_target(const table& cells, std::vector<std::string>& doubts) {
  const table_column& target = cells.columns()[cells.column_named(cells.request().target)];
  if (cells.layout().has_header && cells.request().names.empty() && header_looks_like_data(cells, target))
    doubts.push_back(
        fmt::format("{}: this row is taken for the header, and column {} for the target {}, but it looks like the rows "
                    "below it; {}",
                    cells.where_header(), target.position + 1, quoted_value(target.name), no_header_fix));
  for (const std::string& name : cells.request().ignored)
    if (column_key(name) == column_key(target.name))
      doubts.push_back(fmt::format("{}: {} is the target, so `ignore` has no effect on it", cells.file().string(),
                                   quoted_value(name)));
}

/// Whether the last row has the column's largest number, and that is the sum of several above it.
bool ends_in_total(const table& cells, std::size_t index) {
  constexpr std::int64_t fewest_terms = 5;
  const table_column& column = cells.columns()[index];
  const double last = cells.row(cells.rows() - 1)[index];
  if (column.number_cells.count == 0 || std::abs(last) != column.largest) return false;
  double sum = 0;
  std::int64_t terms = 0;
  for (std::int64_t row = 0; row + 1 < cells.rows(); ++row) {
    const double value = cells.row(row)[index];
    if (std::isnan(value) || value == 0) continue;
    if (std::abs(value) == column.largest) return false;  // As in a column of 1 and -1.
    sum += value;
    ++terms;
  }
  return terms >= fewest_terms && std::abs(sum - last) <= 1e-4 * column.largest;
}

void refuse_total_row(const table& cells) {
  for (std::size_t index = 0; index < cells.columns().size(); ++index) {
    if (!ends_in_total(cells, index)) continue;
    const table_column& column = cells.columns()[index];
    throw input_error{cells.where(column.largest_line, column),
                      "this is the sum of the rows above, so the row looks like a total",
                      "remove the row; if it is data like the others, set `allow_total_row = true`"};
  }
}

}  // namespace

std::vector<std::string> doubts_about(const table& cells) {
  std::vector<std::string> doubts;
  if (cells.has_unnamed_index())
    doubts.push_back(cells.file().string() +
                     ": the first column has no name, so it is taken for row numbers and left out");
  if (!cells.request().target.empty()) doubt_target(cells, doubts);
  if (!cells.request().allow_total_row) refuse_total_row(cells);
  for (const table_column& column : cells.columns()) {
    if (!column.forced_text && column.texts.size() > 2 && share_a_unit(column.texts))
      doubts.push_back(fmt::format(
          "{}: {} is read as a category; if it is a number, take the unit off, and if not, list it in `categorical`",
          cells.where(column.text_lines.front(), column), quoted_value(column.texts.front())));
    const std::optional<look_alikes> alike = find_look_alikes(column.texts);
    if (!alike) continue;
    doubts.push_back(fmt::format("{}: {} differs from {} on line {} only in {}{}; if they mean the same, {}",
                                 cells.where(column.text_lines[alike->second], column),
                                 quoted_value(column.texts[alike->second]), quoted_value(column.texts[alike->first]),
                                 column.text_lines[alike->first],
                                 alike->numbers ? "its spelling, and they are kept apart"
                                                : "case, spaces, a full stop or the style of its letters",
                                 alike->count > 1 ? fmt::format(" ({} such texts in all)", alike->count) : "",
                                 alike->numbers ? "set `merge_spellings = true`" : "spell them alike"));
  }
  return doubts;
}

}  // namespace troupe
