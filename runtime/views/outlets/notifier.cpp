#include "runtime/views/outlets/notifier.hpp"

#include "runtime/core/base/checksum.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/platform/process/machine.hpp"
#include "runtime/views/outlets/cursor_file.hpp"

namespace troupe {
namespace {

constexpr const char* notices_file = "notices.json";
constexpr double notice_patience_secs = 60;

}  // namespace

notifier::notifier(std::vector<std::string> urls, const python_choice& python, const path& directory)
    : urls_{std::move(urls)},
      helper_{python},
      directory_{std::filesystem::absolute(directory)},
      board_{directory_, fmt::format("see `troupe status {}` on {}", shell_word(directory_), host_name())} {
  for (std::size_t at = 0; at < urls_.size(); ++at) try {
      helper_.ask(frames::notify{urls_[at]}, notice_patience_secs);
    } catch (const outlet_error& error) {
      throw input_error{fmt::format("notify.urls: number {}: {}", at + 1, error.what())};
    }
  helper_.end();
}

void notifier::begin(std::int64_t after) {
  cursors_ = load_cursors<notice_cursor>(directory_, notices_file);
  for (const std::string& url : urls_) {
    // A store may have had a later cursor than its journal.
    std::int64_t& told = cursors_.try_emplace(checksum_of(url), notice_cursor{after}).first->second.told_through;
    told = std::min(told, after);
  }
  save_cursors();
}

void notifier::tell_of_error(const std::string& text) {
  const std::string title = fmt::format("troupe {}: stopped by an error", directory_.filename().string());
  for (const std::string& url : urls_)
    helper_.ask(
        frames::notify{url, title, fmt::format("{}\nin {} on {}", text, directory_.string(), host_name()), true},
        notice_patience_secs);
}

void notifier::save_cursors() const { troupe::save_cursors(directory_, notices_file, cursors_); }

std::optional<double> notifier::catch_up(bool is_last) {
  end_ = read_journal(
      real_file_system(), directory_ / layout::journal, [this](const event& fact) { board_.apply(fact); }, end_);
  std::optional<double> again_in;
  std::string failure;
  for (std::size_t at = 0; at < urls_.size(); ++at) {
    notice_cursor& cursor = cursors_.at(checksum_of(urls_[at]));
    std::optional<double> due = board_.due_at(cursor, is_last);
    try {
      // A node's clock may be ahead of this one.
      for (; due && *due <= unix_time() + (is_last ? 60 : 0); due = board_.due_at(cursor, is_last)) {
        const notice told = board_.next(cursor);
        helper_.ask(frames::notify{urls_[at], "troupe " + told.title, told.body + postscript_, told.is_bad},
                    notice_patience_secs);
        cursor = {told.through, unix_time(), cursor.sent + 1};
        save_cursors();
      }
    } catch (const outlet_error& error) {
      failure = fmt::format("number {} of notify.urls: {}", at + 1, error.what());
    }
    if (due && !is_last) again_in = std::min(*due - unix_time(), again_in.value_or(3600));
  }
  // It would take memory all night, for a few messages.
  helper_.end();
  if (!failure.empty()) throw outlet_error{failure};
  return again_in;
}

}  // namespace troupe
