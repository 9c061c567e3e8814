#pragma once

#include <set>

#include "runtime/coordinator/policy/replica_watch.hpp"

namespace troupe {

/// The replicas of one attempt of a script's trainer, if it has several. Their workers are kept for the next attempt,
/// so each has to be known to have let go of its own.
class replica_crew {
public:
  void add(replica_seat seat) { seats_.push_back(std::move(seat)); }
  /// Once all have been added.
  void start(instant now) {
    if (!seats_.empty()) watch_.emplace(seats_, now);
  }

  bool has_started() const { return watch_.has_value(); }
  const std::vector<replica_seat>& seats() const { return seats_; }

  /// Returns a time at which the job was not hung, if this beat shows one.
  std::optional<instant> on(const replica_beat& beat, bool excused, instant now) {
    return watch_ ? watch_->on(beat, excused, now) : std::nullopt;
  }
  /// To go after the words that the job hung.
  std::string who_is_behind(instant silent_before) const {
    return watch_ ? "; " + watch_->who_is_behind(silent_before) : "";
  }

  void let_go(int rank) { let_go_.insert(rank); }
  bool is_free() const { return !watch_ || let_go_.size() == seats_.size(); }
  bool leader_has_let_go() const { return let_go_.contains(0); }
  /// True once. Until rank 0 has let go, it may still need the others.
  bool followers_are_to_stop() { return leader_has_let_go() && !std::exchange(followers_stopped_, true); }

private:
  std::vector<replica_seat> seats_;
  std::optional<replica_watch> watch_;
  std::set<int> let_go_;
  bool followers_stopped_ = false;
};

}  // namespace troupe
