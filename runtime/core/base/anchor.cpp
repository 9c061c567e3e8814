#include "runtime/core/base/anchor.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <mutex>

#include "runtime/core/base/descriptor.hpp"
#include "runtime/core/base/errors.hpp"

namespace troupe {
namespace {

/// Its descriptors are never closed: closing any descriptor of a file drops this process's lock on it.
struct anchor {
  std::string directory;
  std::string through;
  std::string token;
  struct stat token_status{};
};

struct anchor_slot {
  std::mutex mutex;
  std::shared_ptr<const anchor> current;
};

anchor_slot& the_anchor_slot() {
  static anchor_slot slot;
  return slot;
}

std::shared_ptr<const anchor> anchor_over(const path& target) {
  anchor_slot& slot = the_anchor_slot();
  const std::scoped_lock lock{slot.mutex};
  if (!slot.current || !target.native().starts_with(slot.current->directory)) return nullptr;
  const char next = target.native()[slot.current->directory.size()];
  return next == '/' || next == '\0' ? slot.current : nullptr;
}

}  // namespace

void anchor_directory(const path& directory, const char* token) {
  if (anchor_over(directory)) return check_anchor(directory);
  descriptor folder{::open(directory.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)};
  // While it is open, no other file can get its number.
  descriptor kept{::openat(folder.get(), token, O_PATH | O_CLOEXEC)};
  anchor made{directory, fmt::format("/proc/self/fd/{}/.", folder.get()), directory / token};
  if (!kept || ::fstat(kept.release(), &made.token_status) != 0) refuse_as_gone(directory);
  folder.release();
  const std::scoped_lock lock{the_anchor_slot().mutex};
  the_anchor_slot().current = std::make_shared<const anchor>(std::move(made));
}

path anchored(const path& target) {
  const auto over = anchor_over(target);
  return over ? path{over->through + target.native().substr(over->directory.size())} : target;
}

void check_anchor(const path& target) {
  const auto over = anchor_over(target);
  if (!over) return;
  struct stat now{};
  const bool found = ::stat(over->token.c_str(), &now) == 0;
  // Any other error is the disk's, which the write itself reports.
  if (found ? now.st_dev != over->token_status.st_dev || now.st_ino != over->token_status.st_ino
            : errno == ENOENT || errno == ENOTDIR)
    refuse_as_gone(over->directory);
}

void refuse_as_gone(const path& directory) {
  throw storage_error{
      fmt::format("{}: the run's directory was deleted, moved or replaced while the run was going on"
                  "\n  fix: if it was moved, continue with --dir at its new place",
                  directory.string())};
}

}  // namespace troupe
