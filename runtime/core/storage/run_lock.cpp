#include "runtime/core/storage/run_lock.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include "runtime/core/base/errors.hpp"

namespace troupe {
namespace {

// A POSIX record lock, because it works over NFS and can name its holder.
struct flock whole_file() {
  struct flock range{};
  range.l_type = F_WRLCK;
  range.l_whence = SEEK_SET;
  return range;
}

}  // namespace

run_lock::run_lock(const path& directory) {
  make_directories(real_file_system(), directory);
  file_ = descriptor{::open((directory / file_name).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)};
  if (!file_) throw storage_error{fmt::format("cannot write in {}: {}", directory.string(), error_text())};
  struct flock range = whole_file();
  if (::fcntl(file_.get(), F_SETLK, &range) == 0) return;
  if (errno != EACCES && errno != EAGAIN)
    throw storage_error{fmt::format("cannot lock {}: {}", directory.string(), error_text())};
  throw input_error{directory.string(), fmt::format("this run is in use by process {}", holder(directory).value_or(0)),
                    "wait for it, end it with `troupe stop`, or choose another --dir"};
}

std::optional<int> run_lock::holder(const path& directory) {
  const descriptor file{::open((directory / file_name).c_str(), O_RDONLY | O_CLOEXEC)};
  struct flock range = whole_file();
  if (!file || ::fcntl(file.get(), F_GETLK, &range) != 0 || range.l_type == F_UNLCK) return std::nullopt;
  return std::max(range.l_pid, 0);
}

}  // namespace troupe
