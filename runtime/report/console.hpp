// Results go to standard output; progress, warnings and errors to standard error. Users' text is made printable.
#pragma once

#include <string>
#include <string_view>

namespace troupe {

void print_result(std::string_view text);
/// Adds the line break.
void print_line(std::string_view text);
void print_warning(const std::string& text);

}  // namespace troupe
