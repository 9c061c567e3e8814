#include "runtime/worker/data/table_layout.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/worker/data/cell_text.hpp"
#include "runtime/worker/data/other_formats.hpp"
#include "runtime/worker/data/record_reader.hpp"

namespace troupe {
namespace {

constexpr int most_title_rows = 50;
constexpr int cells_sampled = 50'000;

struct candidate {
  std::pair<std::int64_t, std::int64_t> merit;  // Expected columns found, then cells filled.
  table_layout layout;
};

void consider(const record_reader& reader, char delimiter, const std::set<std::string>& expected, candidate& best) {
  std::set<std::string> found;
  std::int64_t filled = 0;
  for (const std::string_view cell : reader.cells()) {
    if (!cell.empty()) ++filled;
    if (std::string key = column_key(cell); expected.contains(key)) found.insert(std::move(key));
  }
  // With an unnamed index column the header has one cell fewer than the rows, which must not make a row the header.
  const bool first_of_its_kind = best.merit.first == 0 || best.layout.delimiter != delimiter || best.merit.second < 2;
  const std::pair merit{std::ssize(found), filled};
  if (merit <= best.merit || (merit.first == best.merit.first && !first_of_its_kind)) return;
  best = {merit, {delimiter, reader.line(), {}}};
  for (const std::string_view cell : reader.cells()) best.layout.names.push_back(repaired_utf8(cell));
  while (best.layout.names.back().empty()) best.layout.names.pop_back();
}

/// Shows `look` the first rows as each delimiter in turn splits them, and returns the first error in doing so.
template <class Look>
std::exception_ptr try_delimiters(const path& file, Look look) {
  std::exception_ptr first_problem;
  for (const char delimiter : {',', '\t', ';', '|'}) {
    record_reader reader{file, delimiter, true};
    try {
      for (int row = 0; row <= most_title_rows && reader.next(); ++row) look(reader, delimiter);
    } catch (const input_error&) {
      // Quotes look wrong with the wrong delimiter. With the right one, reading the rows raises this again.
      if (!first_problem) first_problem = std::current_exception();
    }
  }
  return first_problem;
}

std::set<std::string> header_keys(const std::vector<std::string>& names) {
  std::set<std::string> keys;
  for (const std::string& name : names) keys.insert(column_key(name));
  return keys;
}

}  // namespace

bool fills(const std::vector<std::string_view>& cells, std::size_t width) {
  return cells.size() >= width && std::all_of(cells.begin() + static_cast<std::ptrdiff_t>(width), cells.end(),
                                              [](std::string_view cell) { return cell.empty(); });
}

table_layout find_layout(const path& file, const std::vector<std::string>& expected) {
  const std::set<std::string> keys = header_keys(expected);
  candidate best;
  const std::exception_ptr problem = try_delimiters(
      file, [&](const record_reader& reader, char delimiter) { consider(reader, delimiter, keys, best); });
  if (best.merit.first > 0) return best.layout;
  refuse_text_format(file);
  if (best.layout.names.empty()) {
    if (problem) std::rethrow_exception(problem);
    throw input_error{file.string(), "this file is empty", "give it a header row and rows of data"};
  }
  throw input_error{fmt::format("{}:{}", file.string(), best.layout.header_line),
                    "no header row has a column " + quoted_value(expected.front()),
                    suggestion(expected.front(), best.layout.names) + "\n       " + no_header_fix};
}

table_layout layout_with(const path& file, const std::vector<std::string>& names) {
  const std::set<std::string> keys = header_keys(names);
  candidate header;
  std::map<char, std::pair<std::int64_t, std::size_t>> merits;  // Rows that fit, then the widest row.
  std::int64_t lines_before = 0;
  try_delimiters(file, [&](const record_reader& reader, char delimiter) {
    consider(reader, delimiter, keys, header);
    auto& [fitting, widest] = merits[delimiter];
    fitting += fills(reader.cells(), names.size()) ? 1 : 0;
    widest = std::max(widest, reader.cells().size());
    // Excel's note of its delimiter.
    if (reader.line() == 1 && reader.cells().front() == "sep=") lines_before = 1;
  });
  if (header.merit.first == std::ssize(keys) && header.layout.names.size() == names.size()) return header.layout;
  // The comma comes last, since decimal commas can make it fit as well as the true delimiter.
  char delimiter = '\t';
  for (const char other : {';', '|', ','})
    if (merits[other].first > merits[delimiter].first ||
        (merits[delimiter].first == 0 && merits[other] > merits[delimiter]))
      delimiter = other;
  if (merits[delimiter].first == 0) refuse_text_format(file);
  return {delimiter, lines_before, names, false};
}

number_style find_number_style(const path& file, const table_layout& layout, const std::vector<std::size_t>& columns) {
  std::int64_t points = 0;
  std::int64_t commas = 0;
  std::optional<input_error> doubt;
  record_reader reader{file, layout.delimiter, true};
  const auto has_row = [&] {
    try {
      return reader.next();
    } catch (const input_error&) {
      return false;  // Reading the rows lists it among the other faults.
    }
  };
  for (std::size_t cells = 0; cells < cells_sampled && has_row(); cells += columns.size() + 1) {
    for (const std::size_t column : columns) {
      if (reader.line() <= layout.header_line || column >= reader.cells().size()) continue;
      const std::string_view cell = reader.cells()[column];
      const auto with_point = parse_number(cell, '.', true);
      const auto with_comma = parse_number(cell, ',', true);
      if (with_point && !with_comma) ++points;
      if (with_comma && !with_point) ++commas;
      // 1.234 is in doubt only where semicolons suggest a language that writes its thousands so.
      const bool unusual = layout.delimiter == ';' || cell.find(',') != std::string_view::npos;
      if (with_point && with_comma && with_point != with_comma && unusual && !doubt)
        doubt.emplace(fmt::format("{}: column {}", reader.where(), quoted_value(layout.names[column])),
                      fmt::format("{} may mean {} or {}", quoted_value(cell), *with_point, *with_comma),
                      R"(say which mark is the decimal one: `decimal = "."` or `decimal = ","`)");
    }
  }
  if (points + commas > 0) return {commas > points ? ',' : '.', true};
  if (doubt) throw input_error{*doubt};
  return {};
}

}  // namespace troupe
