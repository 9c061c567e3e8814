#include "runtime/report/console.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <mutex>

#include "runtime/base/text.hpp"

namespace troupe {
namespace {

// A closed terminal or pipe is no reason to end a run, so errors are ignored.
void write_to(std::FILE* stream, const std::string& text) {
  std::fwrite(text.data(), 1, text.size(), stream);
  std::fflush(stream);
}

/// Erases the footer, writes `above`, and draws the footer again or `replacement` in its place.
void write_over_footer(const std::string& above, std::optional<std::string> replacement) {
  static std::mutex mutex;
  static std::string footer;
  const std::scoped_lock lock{mutex};
  const auto height = std::ranges::count(footer, '\n');
  if (replacement) footer = std::move(*replacement);
  write_to(stderr, (height > 0 ? fmt::format("\r\x1b[{}A\x1b[J", height) : "") + above + footer);
}

}  // namespace

void print_result(std::string_view text) { write_to(stdout, printable(text)); }

void print_line(std::string_view text) { write_over_footer(printable(text) + "\n", std::nullopt); }

void print_warning(const std::string& text) { print_line("warning: " + text); }

void set_footer(std::string lines) { write_over_footer("", std::move(lines)); }

std::optional<terminal> terminal_at(int descriptor) {
  const auto setting = [](const char* name) {
    const char* value = std::getenv(name);
    return std::string_view{value == nullptr ? "" : value};
  };
  winsize size{};
  if (::ioctl(descriptor, TIOCGWINSZ, &size) != 0 || setting("TERM") == "dumb") return std::nullopt;
  if (const pid_t foreground = ::tcgetpgrp(descriptor); foreground > 0 && foreground != ::getpgrp())
    return std::nullopt;
  terminal found{.colours = setting("NO_COLOR").empty()};
  if (size.ws_col > 0 && size.ws_row > 0) found = {size.ws_col, size.ws_row, found.colours};
  return found;
}

}  // namespace troupe
