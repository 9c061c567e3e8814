#pragma once

#include "runtime/core/base/file_system.hpp"

namespace troupe {

struct table_layout {
  char delimiter = ',';
  std::int64_t header_line = 1;
  std::vector<std::string> names;  // Without the empty ones at the end.
};

/// Finds the delimiter and the header, below any title, by looking for the row with most of the `expected` columns.
/// Throws `input_error`.
table_layout find_layout(const path& file, const std::vector<std::string>& expected);

struct number_style {
  char decimal = '.';
  bool grouped = false;  // Only if the file, or the user, has shown which mark is which.
};

/// From the cells of `columns` near the start of the file. Throws `input_error` if they could be read either way.
number_style find_number_style(const path& file, const table_layout& layout, const std::vector<std::size_t>& columns);

}  // namespace troupe
