// A copy of a trainer's state between checkpoints. It stays in the worker, which outlives a script that is killed.
#pragma once

#include "messages/jobs.hpp"
#include "runtime/core/storage/snapshot.hpp"

namespace troupe {

class shared_memory;

/// Only the model that made it can read it.
struct held_copy {
  std::shared_ptr<shared_memory> memory;
  std::string description;
};

/// All that decides which steps follow a checkpoint.
struct training_path {
  std::string run_id;
  attempt_id attempt;
  step_number checkpoint = 0;
  step_number careful_through = 0;
  jump_map jumps;
  rate_scales rates;

  bool operator==(const training_path&) const = default;
};

struct held_state {
  training_path taken;
  training_position position;
  held_copy copy;
  std::vector<std::string> stored_parts;  // The checkpoint's.
  int rank = 0;                           // A follower knows only its attempt and its step, and goes by its leader.
  std::size_t replicas = 0;

  /// Whether training from this start would pass through it. An attempt in between may have gone another way.
  bool lies_ahead_of(const start_job& job) const {
    const training_start& start = job.start;
    if (!start.trains_on || !start.checkpoint || rank != job.place.rank || replicas != job.crew.size()) return false;
    const attempt_id previous{job.attempt.trial, job.attempt.job, job.attempt.number - 1};
    if (rank > 0) return taken.attempt == previous;
    return taken == training_path{job.script.run_id,     previous,    start.checkpoint->step,
                                  start.careful_through, start.jumps, start.rates};
  }
};

/// A worker has one, which only its compute thread touches.
using held_slot = std::optional<held_state>;

}  // namespace troupe
