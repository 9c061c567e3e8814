// Text in UTF-8, from paths and from small files as editors save them.
#pragma once

#include <string>
#include <string_view>

namespace troupe {

bool is_utf8(std::string_view text);

/// `text` if it is UTF-8. Otherwise it is read as Windows-1252.
std::string shown_as_utf8(std::string_view text);

/// A whole config's bytes, without a byte-order mark.
std::string text_of_file(std::string_view bytes);

}  // namespace troupe
