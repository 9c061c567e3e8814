#pragma once

#include "messages/replicas.hpp"
#include "runtime/core/base/clock.hpp"

namespace troupe {

/// The heartbeats of a script's replicas. Replicas wait for each other, so one that stands still need not be at fault.
class replica_watch {
public:
  replica_watch(std::vector<replica_seat> crew, instant now);

  /// Returns a time at which the job was not hung, if this beat shows one. With `excused`, a replica waits for troupe
  /// inside a step, and so the others wait for it.
  std::optional<instant> on(const replica_beat& beat, bool excused, instant now);

  /// Who holds up a job that hangs, in words. One that has not been heard since `silent_before` is taken for stopped.
  std::string who_is_behind(instant silent_before) const;

private:
  struct replica {
    replica_beat latest;
    instant heard;
  };

  std::string named(const std::vector<int>& ranks) const;

  std::vector<replica_seat> crew_;
  std::vector<replica> replicas_;
};

}  // namespace troupe
