#include "runtime/coordinator/machine/queue_folder.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <thread>

#include "messages/json.hpp"
#include "runtime/core/base/clock.hpp"
#include "runtime/core/base/errors.hpp"

namespace troupe {
namespace {

constexpr std::string_view ticket_prefix = "ticket-";
constexpr const char* folder_fix = "set TROUPE_QUEUE_DIR to a folder of your own, on a disk of this machine";

// A record lock, because it is gone by the time that inotify tells of the file's being closed. flock's is not.
struct flock whole_ticket() { return {.l_type = F_WRLCK, .l_whence = SEEK_SET}; }

bool has_owner(const descriptor& file) {
  struct flock range = whole_ticket();
  return ::fcntl(file.get(), F_GETLK, &range) != 0 || range.l_type != F_UNLCK;
}

}  // namespace

queue_folder::queue_folder() {
  // Not TMPDIR, which may differ from shell to shell, nor XDG_RUNTIME_DIR, which goes when the user logs out.
  const char* chosen = std::getenv("TROUPE_QUEUE_DIR");
  place_ =
      chosen != nullptr ? std::filesystem::absolute(chosen) : path{fmt::format("/tmp/troupe-queue-{}", ::geteuid())};
  std::error_code seen_below;
  std::filesystem::create_directories(place_.parent_path(), seen_below);
  ::mkdir(place_.c_str(), 0700);
  struct stat status{};
  if (chosen == nullptr && ::lstat(place_.c_str(), &status) == 0 &&
      (status.st_uid != ::geteuid() || !S_ISDIR(status.st_mode)))
    throw input_error{place_.string(), "this is not a folder of your own", folder_fix};
  lock_ = descriptor{::open(place_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
  if (!lock_ || ::access(place_.c_str(), W_OK) != 0) throw input_error{place_.string(), error_text(), folder_fix};
}

queue_folder::turn::turn(const queue_folder& folder) : lock_{folder.lock_.get()} {
  using namespace std::chrono_literals;
  const instant limit = std::chrono::steady_clock::now() + 10min;
  while (::flock(lock_, LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK || std::chrono::steady_clock::now() > limit)
      throw storage_error{fmt::format("cannot lock the queue in {}: {}", folder.place_.string(),
                                      errno == EWOULDBLOCK ? "a suspended process may hold it" : error_text())};
    std::this_thread::sleep_for(2ms);
  }
}

queue_folder::turn::~turn() { ::flock(lock_, LOCK_UN); }

path queue_folder::file_of(std::int64_t number) const { return place_ / fmt::format("{}{}", ticket_prefix, number); }

std::vector<queue_ticket> queue_folder::tickets() const {
  std::vector<queue_ticket> found;
  found.reserve(own_.size());
  for (const auto& [number, own] : own_) found.push_back(own.first);
  for (const std::string& name : real_file_system().list(place_)) {
    if (!name.starts_with(ticket_prefix) ||
        own_.contains(std::strtoll(name.c_str() + ticket_prefix.size(), nullptr, 10)))
      continue;
    const path file = place_ / name;
    if (!has_owner(descriptor{::open(file.c_str(), O_RDONLY | O_CLOEXEC)})) {
      real_file_system().remove(file);
      continue;
    }
    try {
      found.push_back(json_as<queue_ticket>(json::parse(read_whole(real_file_system(), file))));
    } catch (const json::exception&) {
      continue;  // Its owner was killed as it wrote, and is still on its way out.
    }
    if (found.back().format > queue_ticket{}.format)
      throw input_error{file.string(), "a later troupe is using this queue", "upgrade troupe"};
  }
  std::ranges::sort(found, {}, &queue_ticket::number);
  return found;
}

void queue_folder::put(const queue_ticket& ticket) {
  auto& [kept, file] = own_[ticket.number];
  kept = ticket;
  struct flock range = whole_ticket();
  if (!file) {
    real_file_system().remove(file_of(ticket.number));
    file = descriptor{::open(file_of(ticket.number).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)};
  }
  const std::string text = to_text(as_json(ticket));
  if (!file || ::fcntl(file.get(), F_SETLK, &range) != 0 || ::ftruncate(file.get(), 0) != 0 ||
      ::pwrite(file.get(), text.data(), text.size(), 0) != std::ssize(text))
    throw storage_error{fmt::format("cannot write {}: {}", file_of(ticket.number).string(), error_text())};
}

void queue_folder::remove(std::int64_t number) {
  real_file_system().remove(file_of(number));
  own_.erase(number);
}

}  // namespace troupe
