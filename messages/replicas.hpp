// What the replicas of a script's trainer say to each other, by way of their supervisor.
//
// Each has state of its own. Rank 0, the leader, runs the training loop and speaks for the job. The others, its
// followers, do to their models what it does to its own.
#pragma once

#include "messages/jobs.hpp"

namespace troupe {

/// How often a replica was seen with so many of a step's collectives begun.
using dwell_counts = std::map<std::int64_t, std::int64_t>;

/// A model has now made this step.
struct stepped {
  step_number step = 0;
  batch_number next_batch = 0;
  bool last = false;
  bool wants_checkpoint = false;  // A scheduled one, at a step that nobody could name beforehand.
  dwell_counts dwell;
};

struct step_outcome {
  step_number step = 0;
  batch_number next_batch = 0;
  std::int64_t epoch = 0;
  double learning_rate = 0;
  double loss = 0;
  double weight = 0;
  bool gradients_finite = true;
  metric_map logged;           // Besides the loss.
  std::string non_finite;      // What else the step is known to have spoilt.
  std::optional<int> replica;  // The one that it went bad on, if it did not on all.
  std::uint32_t batch = 0;     // A digest of it, if the engine takes one.
};

// -- Leader to followers ----------------------------------------------------------------------------------------------

/// `train`, `score` and `finish` are answered.
enum class replica_task { train, capture, restore, score, resume_after_scoring, finish, hold, restore_held };
constexpr auto names_of(replica_task /*tag*/) {
  return std::array{"train", "capture", "restore", "score", "resume_after_scoring", "finish", "hold", "restore_held"};
}

struct replica_order {
  attempt_id attempt;
  std::int64_t serial = 0;
  replica_task task = replica_task::train;
  step_number step = 0;  // To train until, or of the checkpoint.
  std::optional<batch_number> skip_to;
  double rate_scale = 1;
  std::uint64_t lineage = 0;
  job_id scorer;
  std::optional<finish_training> finish;
};

/// Write what the last capture holds and the leader's does not.
struct write_share {
  attempt_id attempt;
  std::int64_t save = 0;
  step_number step = 0;
  std::vector<std::string> non_finite_at_start;
  std::vector<std::string> fingerprints;  // Of each thing in the leader's snapshot.
  std::vector<std::string> stored;        // The hashes of the parts that the run has already.
};

// -- Follower to leader -----------------------------------------------------------------------------------------------

struct replica_failure {
  failure_kind kind = failure_kind::task_error;
  step_number step = 0;
  std::string text;
};

struct replica_answer {
  attempt_id attempt;
  int rank = 0;
  std::int64_t serial = 0;        // Counts this replica's answers.
  bool done = false;              // With its order. Otherwise only the next field is news.
  bool waits_for_troupe = false;  // Inside a step, for a result.
  std::optional<stepped> made;
  std::vector<step_outcome> outcomes;
  std::optional<replica_failure> failure;  // In a step. Only the leader can tell a bad step from an error.
};

/// One replica's parts of a checkpoint.
struct saved_share {
  std::vector<checkpoint_file> parts;
  std::vector<std::string> staged;         // The hashes of those that it had to write.
  std::vector<std::string> of_optimizers;  // Likewise, of those that hold nothing but optimizers' state.
};

struct share_written {
  attempt_id attempt;
  int rank = 0;
  std::int64_t save = 0;
  saved_share share;
  std::string non_finite_tensor;  // If not empty, nothing was written.
  std::vector<std::string> non_finite_at_start;
};

// -- Replica to supervisor --------------------------------------------------------------------------------------------

/// Since the last beat. One that is `blocked` may only be waiting for another, and a `frozen` one is not even that.
enum class liveness { moving, idle, blocked, frozen };
constexpr auto names_of(liveness /*tag*/) { return std::array{"moving", "idle", "blocked", "frozen"}; }

/// In place of `job_alive`, and whatever it is doing.
struct replica_beat {
  attempt_id attempt;
  int rank = 0;
  step_number step = 0;
  liveness activity = liveness::moving;
  std::int64_t position = 0;  // Grows with each collective that it begins, alike on all replicas.
};

}  // namespace troupe
