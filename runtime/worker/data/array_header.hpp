#pragma once

#include "runtime/core/base/input_file.hpp"
#include "runtime/core/storage/element_type.hpp"

namespace troupe {

struct array_header {
  element_type type = element_type::u8;
  shape sizes;
  bool big_endian = false;
  bool column_major = false;
  std::int64_t length = 0;  // Of the header itself.
};

/// Reads an npy or IDX header, whichever the file starts with. Throws `input_error`.
array_header read_array_header(input_file& file);

}  // namespace troupe
