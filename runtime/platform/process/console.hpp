// Results go to standard output; progress, warnings and errors to standard error. Users' text is made printable.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace troupe {

/// Comes after all that was printed before it.
void print_result(std::string_view text);
/// Adds the line break. The line goes above the footer. It never waits: if nobody reads, the oldest lines are dropped.
void print_line(std::string_view text);
void print_warning(const std::string& text);

/// Lines that stay at the bottom of the terminal until they are replaced. They may be coloured, and each must fit.
/// No mode of the terminal is changed, so it is left as it was however the program ends.
void set_footer(std::string lines);

/// Waits until standard error has taken all of it.
void finish_printing();

struct terminal {
  int columns = 80;
  int rows = 24;
  bool colours = false;
};

/// None if the descriptor is no terminal that can move its cursor, or if this process is in the background.
std::optional<terminal> terminal_at(int descriptor);

}  // namespace troupe
