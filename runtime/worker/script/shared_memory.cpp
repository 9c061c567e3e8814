#include "runtime/worker/script/shared_memory.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {

shared_memory::shared_memory(const char* name, std::size_t bytes)
    : file_{::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING)} {
  if (!file_ || ::ftruncate(file_.get(), static_cast<off_t>(bytes)) != 0 ||
      ::fcntl(file_.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) != 0)
    throw std::runtime_error{"cannot make shared memory: " + error_text()};
}

std::optional<shared_memory::mapping> shared_memory::map(std::size_t bytes) {
  if (bytes > mapped_.data.size()) {
    struct stat status{};
    if (::fstat(file_.get(), &status) != 0 || static_cast<std::size_t>(status.st_size) < bytes) return std::nullopt;
    void* start = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
    if (start == MAP_FAILED)
      throw job_error{failure_kind::misuse,
                      fmt::format("cannot map the {} of a checkpoint: {}\n  fix: raise the limit on memory",
                                  byte_count(static_cast<std::int64_t>(bytes)), error_text())};
    mapped_ = {{static_cast<char*>(start), bytes}, {start, [bytes](void* memory) { ::munmap(memory, bytes); }}};
  }
  return mapping{mapped_.data.first(bytes), mapped_.owner};
}

}  // namespace troupe
