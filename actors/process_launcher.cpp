#include "actors/process_launcher.hpp"

#include <caf/send.hpp>
#include <sys/socket.h>

#include <fstream>

#include "actors/worker_link.hpp"
#include "runtime/base/text.hpp"

namespace troupe {
namespace {

std::uintmax_t size_of_file(const path& file) {
  std::error_code absent;
  const std::uintmax_t size = std::filesystem::file_size(file, absent);
  return absent ? 0 : size;
}

std::string last_words(const path& log, std::uintmax_t start) {
  constexpr std::uintmax_t most = 1500;
  const std::uintmax_t size = size_of_file(log);
  if (size <= start) return {};
  std::string text(std::min(most, size - start), '\0');
  std::ifstream{log}.seekg(static_cast<std::streamoff>(size - text.size())).read(text.data(), std::ssize(text));
  return std::string{trimmed(text)};
}

}  // namespace

void process_launcher::launch(worker_id worker, const worker_pool_actor& pool) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    caf::anon_send(pool, process_exited{worker, "its process could not be started: " + error_text()});
    return;
  }
  offer_pool(system_, pool, descriptor{ends[0]});
  const std::scoped_lock lock{mutex_};
  children_[worker].ticket =
      processes_.start({.command = {program_, "serve", std::to_string(worker), std::to_string(::getpid())},
                        .channel = descriptor{ends[1]},
                        .is_worker = true},
                       [this, worker, pool](const process_end& end) {
                         caf::anon_send(pool, process_exited{worker, reason_for(worker, end)});
                       });
}

void process_launcher::kill(worker_id worker) {
  const std::scoped_lock lock{mutex_};
  if (const auto found = children_.find(worker); found != children_.end()) processes_.kill(found->second.ticket);
}

void process_launcher::follow_log(worker_id worker, const std::string& log_file) {
  const std::scoped_lock lock{mutex_};
  if (const auto found = children_.find(worker); found != children_.end())
    found->second = {found->second.ticket, log_file, size_of_file(log_file)};
}

std::string process_launcher::reason_for(worker_id worker, const process_end& end) {
  std::unique_lock lock{mutex_};
  const child gone = std::move(children_.extract(worker).mapped());
  lock.unlock();
  const std::string words = last_words(gone.log, gone.log_start);
  return "its process " + end.text + (words.empty() ? "" : "; its log ends:\n" + words);
}

}  // namespace troupe
