#pragma once

#include "runtime/core/base/file_system.hpp"

namespace troupe {

struct table_layout {
  char delimiter = ',';
  std::int64_t header_line = 1;
  std::vector<std::string> names;  // Without the empty ones at the end.
  bool has_header = true;          // If not, `header_line` is the last line before the rows.
};

inline constexpr const char* no_header_fix = "if the file has no header, name its columns with `columns = [...]`";

/// Whether a row has `width` cells, and nothing in any after those.
bool fills(const std::vector<std::string_view>& cells, std::size_t width);

/// Finds the delimiter and the header, below any title, by looking for the row with most of the `expected` columns.
/// Throws `input_error`.
table_layout find_layout(const path& file, const std::vector<std::string>& expected);

/// For a file whose columns are `names`. All its rows are data, unless it has a header of these very names.
table_layout layout_with(const path& file, const std::vector<std::string>& names);

struct number_style {
  char decimal = '.';
  bool grouped = false;  // Only if the file, or the user, has shown which mark is which.
};

/// From the cells of `columns` near the start of the file. Throws `input_error` if they could be read either way.
number_style find_number_style(const path& file, const table_layout& layout, const std::vector<std::size_t>& columns);

}  // namespace troupe
