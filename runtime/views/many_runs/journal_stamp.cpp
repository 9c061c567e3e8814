#include "runtime/views/many_runs/journal_stamp.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "runtime/core/base/checksum.hpp"
#include "runtime/core/base/descriptor.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {

journal_stamp journal_stamp::of(const path& directory) {
  const descriptor file{::open((directory / layout::journal).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) return {};
  // The first line has the time at which the run began.
  std::array<char, 256> start{};
  const auto count = static_cast<std::size_t>(std::max<ssize_t>(0, ::read(file.get(), start.data(), start.size())));
  return {fmt::format("{}-{}", status.st_ino, checksum_of({start.data(), count})), status.st_size,
          (status.st_mtim.tv_sec * 1'000'000'000) + status.st_mtim.tv_nsec};
}

std::string journal_stamp::text() const { return fmt::format("{}-{}-{}", identity, bytes, changed_ns); }

}  // namespace troupe
