// Files that people give in place of a table or an array. Naming the format saves them from reading about delimiters.
#pragma once

#include <string_view>

#include "runtime/core/base/file_system.hpp"

namespace troupe {

/// Throws `input_error` if a file that starts so is in a known binary format.
void refuse_binary_format(const path& file, std::string_view start);

/// Throws `input_error` if the file is JSON or markup. Cells may hold those too, so ask only once reading has failed.
void refuse_text_format(const path& file);

}  // namespace troupe
