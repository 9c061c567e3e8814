#pragma once

#include <functional>
#include <set>

#include "runtime/platform/network/protocol.hpp"

namespace troupe {

/// A node's files by content hash, shared by its workers and kept from one run to the next. A file that is in use has
/// a second link, and stays. Of the others, the least recently used go when the cache is over its limit.
class blob_cache {
public:
  blob_cache(const path& directory, std::int64_t limit_bytes);

  /// Makes `name` a link to the file, calling `download` if the cache does not have it whole. `name` must be on the
  /// cache's file system.
  void link(const protocol::file_entry& wanted, const path& name, const std::function<void(writable_file&)>& download);

private:
  bool link_if_whole(const protocol::file_entry& wanted, const path& name);
  void make_room(std::int64_t bytes) const;

  path blobs_;
  std::int64_t limit_bytes_;
  std::set<std::string> verified_;  // Stamps of what this process has checked.
};

}  // namespace troupe
