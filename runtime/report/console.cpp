#include "runtime/report/console.hpp"

#include <cstdio>

#include "runtime/base/text.hpp"

namespace troupe {
namespace {

// A closed terminal or pipe is no reason to end a run, so errors are ignored.
void write_to(std::FILE* stream, const std::string& text) {
  std::fwrite(text.data(), 1, text.size(), stream);
  std::fflush(stream);
}

}  // namespace

void print_result(std::string_view text) { write_to(stdout, printable(text)); }

void print_line(std::string_view text) { write_to(stderr, printable(text) + "\n"); }

void print_warning(const std::string& text) { print_line("warning: " + text); }

}  // namespace troupe
