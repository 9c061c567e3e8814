#include "runtime/report/console.hpp"

#include <fmt/format.h>
#include <ftxui/screen/string.hpp>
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

/// If the window has become narrower since the footer was drawn, the terminal has wrapped its lines.
int height_of(std::string footer, int columns) {
  for (std::size_t colour = footer.find('\x1b'); colour != std::string::npos; colour = footer.find('\x1b', colour))
    footer.erase(colour, footer.find('m', colour) - colour + 1);
  footer.pop_back();
  int height = 0;
  for (const std::string& line : split(footer, '\n'))
    height += std::max(1, (ftxui::string_width(line) + columns - 1) / columns);
  return height;
}

/// Erases the footer, writes `above`, and draws the footer again or `replacement` in its place.
void write_over_footer(const std::string& above, std::optional<std::string> replacement) {
  static std::mutex mutex;
  static std::string footer;
  const std::scoped_lock lock{mutex};
  // In the background, the shell has written below the footer, and nothing there is ours to erase.
  const std::optional<terminal> screen = footer.empty() ? std::nullopt : terminal_at(STDERR_FILENO);
  const int height = screen ? height_of(footer, screen->columns) : 0;
  if (!screen) footer.clear();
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
