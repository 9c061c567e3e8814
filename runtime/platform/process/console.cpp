#include "runtime/platform/process/console.hpp"

#include <fmt/format.h>
#include <ftxui/screen/string.hpp>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

constexpr std::size_t most_waiting_lines = 1000;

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

/// Standard error, written by a thread of its own: a paused terminal or a full pipe must not hold up a run.
class error_writer {
public:
  static error_writer& instance() {
    // Never destroyed, because its thread may be stuck in a write.
    static error_writer& only = *new error_writer;
    return only;
  }

  void add(std::string line) {
    change([&] {
      lines_.push_back(std::move(line));
      if (lines_.size() <= most_waiting_lines) return;
      lines_.pop_front();
      ++dropped_;
    });
  }

  void set_footer(std::string lines) {
    change([&] { next_footer_ = std::move(lines); });
  }

  void wait_until_written() {
    std::unique_lock lock{mutex_};
    written_.wait(lock, [this] { return !writing_ && !has_work(); });
  }

private:
  bool has_work() const { return !lines_.empty() || next_footer_; }

  void change(const std::function<void()>& apply) {
    std::unique_lock lock{mutex_};
    apply();
    if (!started_) std::thread{[this] { keep_writing(); }}.detach();
    started_ = true;
    lock.unlock();
    wanted_.notify_one();
  }

  [[noreturn]] void keep_writing() {
    std::unique_lock lock{mutex_};
    while (true) {
      wanted_.wait(lock, [this] { return has_work(); });
      std::string text;
      if (dropped_ > 0)
        text = fmt::format("warning: this output was held up, so it leaves out {} here\n", counted(dropped_, "line"));
      dropped_ = 0;
      for (const std::string& line : std::exchange(lines_, {})) text += line;
      std::optional<std::string> footer = std::exchange(next_footer_, std::nullopt);
      writing_ = true;
      lock.unlock();
      write_over_footer(text, std::move(footer));
      lock.lock();
      writing_ = false;
      written_.notify_all();
    }
  }

  /// Erases the footer, writes `above`, and draws the footer again or `replacement` in its place.
  void write_over_footer(const std::string& above, std::optional<std::string> replacement) {
    // In the background, the shell has written below the footer, and nothing there is ours to erase.
    const std::optional<terminal> screen = footer_.empty() ? std::nullopt : terminal_at(STDERR_FILENO);
    const int height = screen ? height_of(footer_, screen->columns) : 0;
    if (!screen) footer_.clear();
    if (replacement) footer_ = std::move(*replacement);
    write_to(stderr, (height > 0 ? fmt::format("\r\x1b[{}A\x1b[J", height) : "") + above + footer_);
  }

  std::mutex mutex_;
  std::condition_variable wanted_;
  std::condition_variable written_;
  std::deque<std::string> lines_;
  std::int64_t dropped_ = 0;
  std::optional<std::string> next_footer_;
  bool started_ = false;
  bool writing_ = false;
  std::string footer_;  // The writing thread's alone.
};

}  // namespace

void print_result(std::string_view text) {
  finish_printing();
  write_to(stdout, printable(text));
}

void print_line(std::string_view text) { error_writer::instance().add(printable(text) + "\n"); }

void print_warning(const std::string& text) { print_line("warning: " + text); }

void set_footer(std::string lines) { error_writer::instance().set_footer(std::move(lines)); }

void finish_printing() { error_writer::instance().wait_until_written(); }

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
