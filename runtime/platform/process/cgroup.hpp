// The limits that a container, a batch system or systemd has put on this process, in either version of cgroups.
#pragma once

#include <optional>

#include "runtime/core/base/file_system.hpp"

namespace troupe {

class cgroup {
public:
  /// `membership` lists the process's groups, as /proc/self/cgroup does.
  explicit cgroup(path mount = "/sys/fs/cgroup", path membership = "/proc/self/cgroup");

  /// The tightest quota of this group and those above it, rounded up.
  std::optional<std::int64_t> cores() const;
  std::optional<std::int64_t> memory_bytes() const;
  /// How many of the group's processes the kernel has killed for lack of memory.
  std::optional<std::int64_t> memory_kills() const;

private:
  std::vector<path> folders(const std::string& controller) const;

  path mount_;
  path membership_;
};

}  // namespace troupe
