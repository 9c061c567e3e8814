#include "runtime/platform/process/python_stacks.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <charconv>
#include <csignal>
#include <fstream>
#include <thread>

#include "runtime/core/base/descriptor.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/base/utf8.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/platform/process/descendants.hpp"

namespace troupe {
namespace {

/// A process with no handler ignores it.
constexpr int stack_signal = SIGURG;

off_t dump_size(int file) {
  struct stat status{};
  return ::fstat(file, &status) == 0 ? status.st_size : 0;
}

/// Frees the memory too.
std::string take_dump(int file, off_t offset) {
  constexpr off_t most_bytes = 4 << 20;
  std::string text(static_cast<std::size_t>(std::clamp<off_t>(dump_size(file) - offset, 0, most_bytes)), '\0');
  std::ignore = ::pread(file, text.data(), text.size(), offset);
  ::fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, std::ssize(text));
  std::erase(text, '\0');
  return shown_as_utf8(text);
}

descriptor control_memory_of(pid_t process) {
  std::error_code gone;
  for (std::filesystem::directory_iterator entry{fmt::format("/proc/{}/fd", process), gone}; entry != end(entry);
       entry.increment(gone))
    if (std::filesystem::read_symlink(*entry, gone).native().starts_with(std::string{"/memfd:"} + control_memory_name))
      return descriptor{::open(entry->path().c_str(), O_RDWR | O_CLOEXEC)};
  return {};
}

/// From `  File "train.py", line 3 in <module>`.
std::optional<code_place> frame_in(std::string_view line) {
  constexpr std::string_view opening = "  File \"";
  constexpr std::string_view middle = "\", line ";
  const std::size_t file_end = line.rfind(middle);
  const std::size_t function = line.rfind(" in ");
  if (!line.starts_with(opening) || file_end == std::string_view::npos || function == std::string_view::npos)
    return std::nullopt;
  code_place place{.file = std::string{line.substr(opening.size(), file_end - opening.size())},
                   .function = std::string{line.substr(function + 4)}};
  const std::string_view number = line.substr(file_end + middle.size());
  std::from_chars(number.data(), number.data() + number.size(), place.line);
  return place;
}

/// Those of the main thread, which comes last, or of the thread that crashed.
std::vector<code_place> frames_in(const std::string& dump, bool has_crashed) {
  std::vector<code_place> frames;
  bool is_current = false;
  for (const std::string& line : split(dump, '\n')) {
    if (line.ends_with("(most recent call first):") && line.find("0x") != std::string::npos) {
      if (has_crashed && is_current) break;
      is_current = line.starts_with("Current");
      frames.clear();
    } else if (std::optional<code_place> frame = frame_in(line)) {
      frames.push_back(std::move(*frame));
    }
  }
  return frames;
}

bool is_troupes(const code_place& frame) { return matches_pattern("*/troupe/_*/*.py", frame.file); }

bool is_users(const code_place& frame) {
  return !is_troupes(frame) &&
         !matches_any(frame.file, {"<*", "*/site-packages/*", "*/dist-packages/*", "*/lib*/python3*"});
}

std::string text_at(const code_place& place, const script_context& code) {
  constexpr std::size_t longest = 200;
  std::error_code absent;
  path file = path{code.code_copy} / layout::pinned(code.code_root, place.file);
  if (code.code_copy.empty() || !is_regular_file(file, absent)) file = place.file;
  if (!is_regular_file(file, absent)) return "";
  std::ifstream source{file};
  std::string line;
  for (std::int64_t number = 0; number < place.line && std::getline(source, line);) ++number;
  return shown_as_utf8(abridged(trimmed(line), longest));
}

process_stack stack_from(pid_t process, std::vector<code_place> frames, const script_context& code) {
  constexpr std::size_t most_frames = 40;
  process_stack stack{.pid = process};
  // A fork still has its parent's frames below its own.
  const auto is_first_of_fork = [](const code_place& frame) {
    return frame.file.ends_with("multiprocessing/process.py");
  };
  frames.erase(std::ranges::find_if(frames, is_first_of_fork), frames.end());
  stack.is_loader_worker = std::ranges::count(frames, "_worker_loop", &code_place::function) > 0;
  while (frames.size() > 1 && is_troupes(frames.back())) frames.pop_back();
  if (const auto own = std::ranges::find_if(frames, is_users); own != frames.end()) {
    stack.own = *own;
    stack.own->text = text_at(*own, code);
  }
  frames.resize(std::min(frames.size(), most_frames));
  stack.frames = std::move(frames);
  return stack;
}

/// Nothing marks a dump's end but that it stops growing.
std::string ask_for_dump(pid_t process, int file, instant deadline) {
  const off_t start = dump_size(file);
  if (::kill(process, stack_signal) != 0) return "";
  for (off_t seen = start; std::chrono::steady_clock::now() < deadline;) {
    std::this_thread::sleep_for(std::chrono::milliseconds{seen == start ? 2 : 15});
    const off_t before = std::exchange(seen, dump_size(file));
    if (seen > start && seen == before) break;
  }
  return take_dump(file, start);
}

}  // namespace

std::vector<process_stack> stacks_of(pid_t script, const script_context& code, duration patience) {
  constexpr std::size_t most_stacks = 16;
  const descriptor file = control_memory_of(script);
  if (!file) return {};
  const instant start = std::chrono::steady_clock::now();
  std::vector stacks{
      stack_from(script, frames_in(ask_for_dump(script, file.get(), start + (patience / 2)), false), code)};
  for (const pid_t child : descendants_of(script)) {
    const instant now = std::chrono::steady_clock::now();
    if (now > start + patience || stacks.size() == most_stacks || !control_memory_of(child)) continue;
    process_stack stack =
        stack_from(child, frames_in(ask_for_dump(child, file.get(), now + (patience / 4)), false), code);
    // The idle ones must not crowd out one that is stuck.
    if (stack.is_loader_worker && (stack.own || stacks.size() < most_stacks / 2)) stacks.push_back(std::move(stack));
  }
  return stacks;
}

std::vector<process_stack> stack_at_crash(pid_t script, int control_memory, off_t offset, const script_context& code) {
  const std::string dump = take_dump(control_memory, offset);
  const std::size_t last_words = dump.rfind("Fatal Python error");
  if (last_words == std::string::npos) return {};
  return {stack_from(script, frames_in(dump.substr(last_words), true), code)};
}

}  // namespace troupe
