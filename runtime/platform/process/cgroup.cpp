#include "runtime/platform/process/cgroup.hpp"

#include <algorithm>
#include <fstream>

#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

/// Version 1 writes "no limit" as a number near 2^63.
constexpr std::int64_t beyond_any_memory = std::int64_t{1} << 60;

void tighten(std::optional<std::int64_t>& limit, std::int64_t other) { limit = std::min(limit.value_or(other), other); }

}  // namespace

cgroup::cgroup(path mount, path membership) : mount_{std::move(mount)}, membership_{std::move(membership)} {}

/// From the process's own group upwards. A container may see its group at the top, whatever path it is listed with.
std::vector<path> cgroup::folders(const std::string& controller) const {
  std::vector<path> found;
  std::ifstream lines{membership_};
  for (std::string id, controllers, group;
       std::getline(lines, id, ':') && std::getline(lines, controllers, ':') && std::getline(lines, group);) {
    // Version 2 has one tree, and names no controller.
    if (!controllers.empty() && std::ranges::count(split(controllers, ','), controller) == 0) continue;
    const path tree = controllers.empty() ? mount_ : mount_ / controller;
    for (path below = path{group}.relative_path(); !below.empty(); below = below.parent_path())
      found.push_back(tree / below);
  }
  found.insert(found.end(), {mount_ / controller, mount_});
  return found;
}

std::optional<std::int64_t> cgroup::cores() const {
  std::optional<std::int64_t> least;
  for (const path& folder : folders("cpu")) {
    std::int64_t quota = 0;
    std::int64_t period = 0;
    if (!(std::ifstream{folder / "cpu.max"} >> quota >> period)) {
      std::ifstream{folder / "cpu.cfs_quota_us"} >> quota;
      std::ifstream{folder / "cpu.cfs_period_us"} >> period;
    }
    if (quota > 0 && period > 0) tighten(least, ((quota - 1) / period) + 1);
  }
  return least;
}

std::optional<std::int64_t> cgroup::memory_bytes() const {
  std::optional<std::int64_t> least;
  for (const path& folder : folders("memory"))
    for (const char* name : {"memory.max", "memory.limit_in_bytes"})
      if (std::int64_t bytes = 0; std::ifstream{folder / name} >> bytes && bytes > 0 && bytes < beyond_any_memory)
        tighten(least, bytes);
  return least;
}

std::optional<std::int64_t> cgroup::memory_kills() const {
  for (const path& folder : folders("memory")) {
    for (const char* name : {"memory.events", "memory.oom_control"}) {
      std::ifstream counters{folder / name};
      std::int64_t count = 0;
      for (std::string counter; counters >> counter >> count;)
        if (counter == "oom_kill") return count;
    }
  }
  return std::nullopt;
}

}  // namespace troupe
