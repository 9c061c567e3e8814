#include "runtime/core/storage/run_lock.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/utsname.h>

#include <array>
#include <fstream>

#include "messages/json.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {

/// What the holder writes in the lock's file. Lustre reports the pid of another host's process as if it were ours.
struct lock_signature {
  int format = 1;
  std::string host;
  std::string boot;
  std::string pid_namespace;
  int pid = 0;
};

namespace {

lock_signature own_signature() {
  utsname system{};
  ::uname(&system);
  std::error_code unknown;
  lock_signature own{.host = system.nodename,
                     .pid_namespace = std::filesystem::read_symlink("/proc/self/ns/pid", unknown),
                     .pid = ::getpid()};
  std::ifstream{"/proc/sys/kernel/random/boot_id"} >> own.boot;
  return own;
}

lock_signature signature_in(const descriptor& file) {
  std::array<char, 1024> text{};
  if (::pread(file.get(), text.data(), text.size() - 1, 0) <= 0) return {};
  try {
    return json_as<lock_signature>(json::parse(text.data()));
  } catch (const json::exception&) {
    return {};
  }
}

bool is_here(const lock_signature& holder, int reported_pid) {
  const lock_signature own = own_signature();
  if (holder.boot != own.boot || reported_pid <= 0) return false;
  // A container has a name and pids of its own, and the kernel has translated the one that it reports.
  return holder.pid_namespace != own.pid_namespace || (holder.host == own.host && holder.pid == reported_pid);
}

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
  if (::fcntl(file_.get(), F_SETLK, &range) == 0) {
    // A full disk must not keep a finished run from being shown. Unsigned, it only cannot be stopped by name.
    const std::string text = to_text(as_json(own_signature()));
    if (::ftruncate(file_.get(), 0) == 0) std::ignore = ::pwrite(file_.get(), text.data(), text.size(), 0);
    return;
  }
  if (errno != EACCES && errno != EAGAIN)
    throw storage_error{fmt::format("cannot lock {}: {}", directory.string(), error_text())};
  throw input_error{directory.string(), "this run is in use by " + holder(directory).value_or(process{}).text(),
                    "wait for it, end it with `troupe stop`, or choose another --dir"};
}

run_lock::~run_lock() { std::ignore = ::ftruncate(file_.get(), 0); }

std::string run_lock::process::text() const {
  if (pid > 0) return fmt::format("process {}", pid);
  return "a process on " + (host.empty() ? "another machine" : quoted_value(host));
}

std::optional<run_lock::process> run_lock::holder(const path& directory) {
  const descriptor file{::open((directory / file_name).c_str(), O_RDONLY | O_CLOEXEC)};
  struct flock range = whole_file();
  if (!file || ::fcntl(file.get(), F_GETLK, &range) != 0 || range.l_type == F_UNLCK) return std::nullopt;
  const lock_signature signature = signature_in(file);
  return process{is_here(signature, range.l_pid) ? range.l_pid : 0, signature.host};
}

}  // namespace troupe
