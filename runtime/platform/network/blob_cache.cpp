#include "runtime/platform/network/blob_cache.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/input_file.hpp"
#include "runtime/platform/network/file_transfer.hpp"

namespace troupe {
namespace {

constexpr std::size_t most_remembered = 10'000;

/// Sets the access time alone, since the other is part of the file's stamp.
void mark_used(const path& file) {
  const std::array<timespec, 2> times{{{0, UTIME_NOW}, {0, UTIME_OMIT}}};
  ::utimensat(AT_FDCWD, file.c_str(), times.data(), 0);
}

}  // namespace

blob_cache::blob_cache(const path& directory, std::int64_t limit_bytes)
    : blobs_{directory / "blobs"}, limit_bytes_{limit_bytes} {
  make_directories(real_file_system(), blobs_);
}

bool blob_cache::link_if_whole(const protocol::file_entry& wanted, const path& name) {
  const path blob = blobs_ / wanted.hash;
  if (::link(blob.c_str(), name.c_str()) != 0) return false;
  // Nothing here is synced, and a task may have written to its copy, so a file is checked before its first use.
  if (verified_.contains(modification_stamp(name)) || hash_file(name).hash == wanted.hash) return true;
  real_file_system().remove(name);
  real_file_system().remove(blob);
  return false;
}

void blob_cache::link(const protocol::file_entry& wanted, const path& name,
                      const std::function<void(writable_file&)>& download) {
  if (wanted.hash.size() != 32 || wanted.hash.find_first_not_of("0123456789abcdef") != std::string::npos)
    throw link_error{"the coordinator sent something that is not a hash"};
  std::filesystem::create_directories(name.parent_path());
  real_file_system().remove(name);
  if (!link_if_whole(wanted, name)) {
    make_room(wanted.bytes);
    download(*real_file_system().open_for_writing(name, 0));
    // If another worker was quicker, its copy serves the next one.
    [[maybe_unused]] const int taken = ::link(name.c_str(), (blobs_ / wanted.hash).c_str());
  }
  mark_used(name);
  if (verified_.size() > most_remembered) verified_.clear();
  verified_.insert(modification_stamp(name));
}

void blob_cache::make_room(std::int64_t bytes) const {
  std::multimap<std::pair<std::int64_t, std::int64_t>, std::pair<path, std::int64_t>> unused;  // By last use.
  for (const std::string& name : real_file_system().list(blobs_)) {
    struct stat status{};
    if (::stat((blobs_ / name).c_str(), &status) != 0) continue;
    bytes += status.st_size;
    if (status.st_nlink == 1)
      unused.insert({{status.st_atim.tv_sec, status.st_atim.tv_nsec}, {blobs_ / name, status.st_size}});
  }
  for (auto oldest = unused.begin(); oldest != unused.end() && bytes > limit_bytes_; ++oldest) {
    real_file_system().remove(oldest->second.first);
    bytes -= oldest->second.second;
  }
}

}  // namespace troupe
