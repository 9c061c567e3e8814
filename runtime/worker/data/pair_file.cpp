#include "runtime/worker/data/pair_file.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/core/base/text.hpp"
#include "runtime/worker/data/fault_list.hpp"
#include "runtime/worker/data/other_formats.hpp"
#include "runtime/worker/data/record_reader.hpp"

namespace troupe {
namespace {

constexpr int pairs_sampled = 1000;

/// Spreadsheets put quotes round a cell, and double those inside it. Any other quote is part of the text.
std::string unquoted(std::string_view cell) {
  if (cell.size() < 2 || cell.front() != '"' || cell.back() != '"') return repaired_utf8(cell);
  std::string inner;
  for (std::size_t at = 1; at + 1 < cell.size(); ++at) {
    if (cell[at] == '"') {
      if (at + 2 >= cell.size() || cell[at + 1] != '"') return repaired_utf8(cell);
      ++at;
    }
    inner += cell[at];
  }
  return repaired_utf8(trimmed(inner));
}

std::vector<std::string_view> filled_cells(const record_reader& reader) {
  std::vector<std::string_view> cells = reader.cells();
  while (cells.back().empty()) cells.pop_back();
  return cells;
}

struct pair_layout {
  std::size_t source = 0;
  std::size_t target = 1;
  std::size_t width = 2;  // A line with more cells has a stray tab.
  std::int64_t header_line = 0;
  bool named = false;
};

pair_layout layout_of(const std::vector<std::string>& names) {
  const auto place = [&](const char* name) {
    return static_cast<std::size_t>(std::ranges::find(names, name) - names.begin());
  };
  return {.source = place("source"), .target = place("target"), .width = names.size(), .named = true};
}

pair_layout find_pair_layout(const std::string& file, const std::vector<std::string>& columns) {
  record_reader reader{file, '\t', false};
  if (!reader.next()) throw input_error{file, "this file is empty", "write one pair to a line"};
  std::vector<std::string> names;
  for (const std::string_view cell : filled_cells(reader)) names.push_back(lowercase(unquoted(cell)));
  if (pair_layout header = layout_of(names); std::max(header.source, header.target) < names.size()) {
    header.header_line = reader.line();
    return header;
  }
  if (!columns.empty()) return layout_of(columns);
  // A further column is on most lines, and a stray tab on few.
  std::vector<std::size_t> widths{names.size()};
  while (widths.size() < pairs_sampled && reader.next()) widths.push_back(filled_cells(reader).size());
  std::ranges::sort(widths);
  return {.width = std::max<std::size_t>(2, widths[(widths.size() - 1) / 2])};
}

input_error bad_pair(const record_reader& reader, const pair_layout& layout) {
  const std::vector<std::string_view> cells = filled_cells(reader);
  const std::string expected =
      layout.width == 2 ? "a source, one tab and a target" : fmt::format("{} cells with tabs between", layout.width);
  return {reader.where(),
          cells.size() == layout.width ? "one side of this pair is empty"
                                       : "expected " + expected + ", found " + counted(std::ssize(cells), "cell"),
          cells.size() > layout.width
              ? R"(remove the stray tab, or name every column, as in `columns = ["source", "target", "note"]`)"
              : "write one pair to a line, with a tab between its two sides and no title above"};
}

}  // namespace

pair_rows read_pairs(const std::string& file, bool with_targets, const std::vector<std::string>& columns) {
  const pair_layout layout = find_pair_layout(file, columns);
  if (layout.source == layout.width) throw input_error{file, "none of its columns is named `source`", "name one so"};
  pair_rows pairs{.file = file};
  fault_list faults;
  record_reader reader{file, '\t', false};
  while (reader.next()) {
    if (reader.line() == layout.header_line) continue;
    const std::vector<std::string_view> cells = filled_cells(reader);
    const auto lacks = [&](std::size_t place) { return place >= cells.size() || cells[place].empty(); };
    if (cells.size() > layout.width || lacks(layout.source) || (with_targets && lacks(layout.target))) {
      faults.add_next(reader.line(), [&] { return bad_pair(reader, layout); });
      continue;
    }
    pairs.sources.push_back(unquoted(cells[layout.source]));
    if (with_targets) pairs.targets.push_back(unquoted(cells[layout.target]));
    pairs.lines.push_back(reader.line());
    if (cells.size() > 2 && !layout.named && pairs.note.empty())
      pairs.note = fmt::format(
          "{}: the source is {} and the target {}, and the columns after them are left out; to choose others, name "
          "them all, as in `columns = [\"id\", \"source\", \"target\"]`",
          reader.where(), quoted_value(pairs.sources.back()), quoted_value(unquoted(cells[1])));
  }
  if (pairs.lines.empty()) refuse_text_format(file);
  faults.refuse_any();
  if (pairs.lines.empty()) throw input_error{file, "this file is empty", "write one pair to a line"};
  return pairs;
}

}  // namespace troupe
