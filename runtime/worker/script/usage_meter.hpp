#pragma once

#include <sys/types.h>

#include "runtime/core/base/clock.hpp"
#include "runtime/platform/process/cgroup.hpp"
#include "runtime/worker/script/script_frames.hpp"

namespace troupe {

/// What a script's trainer waits for and holds.
class usage_meter {
public:
  void add(const frames::steps& report, double secs);
  /// It does nothing if it has done so lately. Call it while the script is busy.
  void look_at_memory(pid_t script, step_number step);
  /// Empty unless a second of training has passed since the last that was not, or this is the first.
  metric_map take();

  bool has_seen_gpu() const { return has_seen_gpu_; }
  /// A line on how its memory has grown, if the kernel has killed anything for lack of that since it began.
  std::string trend_before_kill() const;

private:
  double secs_ = 0;
  double data_secs_ = 0;
  bool has_given_ = false;
  bool has_seen_gpu_ = false;
  metric_map latest_;
  instant next_look_;
  std::optional<score> first_memory_;  // In bytes, once the first steps are behind.
  score last_memory_;
  std::optional<std::int64_t> kills_at_start_ = cgroup{}.memory_kills();
};

}  // namespace troupe
