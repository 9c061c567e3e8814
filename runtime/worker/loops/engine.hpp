// How the jobs see learning. An engine is behind this interface, and tests put a scripted one there.
#pragma once

#include <variant>

#include "runtime/core/base/clock.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/config/trial_config.hpp"
#include "runtime/core/storage/checkpoint.hpp"
#include "runtime/worker/loops/held_state.hpp"
#include "runtime/worker/loops/job_report.hpp"
#include "runtime/worker/loops/rendezvous.hpp"

namespace troupe {

struct job_setup {
  attempt_id attempt;
  trial_config config;
  path run_directory;
  data_facts data;
  replica_placement place;
  std::shared_ptr<rendezvous> meeting;
  /// Has the job's thread ask again after an `under_way`. Any thread may call it.
  std::function<void()> wake;
  report_sink report;
  script_context script;
  step_number careful_through = 0;
  std::vector<replica_seat> crew;
  std::optional<held_state> held;  // What the job goes on from, if not its checkpoint.
  bool strict_kernels = true;
  bool reads_optimizers = true;
  /// Only for a process that makes steps again, and must leave no trace: the name under which its replicas meet.
  std::string stand_in;
  std::function<bool()> gives_up;  // If set, it is asked during every wait.
};

using checkpoint_opener = std::function<checkpoint_reader(step_number)>;

/// For a job that no supervisor has placed: so many replicas get this machine's first slots. The setup is rank 0's.
inline void seat_here(job_setup& setup, int replicas) {
  const auto each = static_cast<int>(setup.config.train.gpus);
  for (int rank = 0; rank < std::max(replicas, 1); ++rank) {
    replica_seat& seat = setup.crew.emplace_back(replica_seat{local_node, rank * each});
    for (int more = 1; more < each; ++more) seat.more_slots.push_back(seat.slot + more);
  }
  setup.place.more_slots = setup.crew.front().more_slots;
  if (replicas <= 1) setup.crew.clear();
}

/// Another process is doing what was asked, and the model calls `wake` when it has news.
struct under_way {
  bool waits_for_troupe = false;  // It has sent `result_wanted`, and its silence is no hang.
};

/// A failure among several steps that were under way.
class failure_at_step : public job_error {
public:
  failure_at_step(failure_kind kind, const std::string& text, step_number step) : job_error{kind, text}, step_{step} {}
  step_number step() const { return step_; }

private:
  step_number step_;
};

/// There is no batch for another step.
struct data_ended {};

using step_result = std::variant<stepped, data_ended, under_way>;

/// A piece of the work is done, and there is more.
struct partly_scored {};

struct scored {
  metric_map metrics;
  std::int64_t examples = 0;
};

/// The checkpoint was opened without its optimizers, and has to be begun again with them.
struct optimizers_wanted {};

using scoring_result = std::variant<scored, partly_scored, under_way, optimizers_wanted>;

/// A script's next loop, which it has come to in place of its end.
struct next_phase {
  phase_reached news;
  std::vector<std::string> non_finite_at_start;
};

/// A model with the data that an evaler or a decoder runs it on.
class scoring_model {
public:
  virtual ~scoring_model() = default;

  /// A decoder appends a line of JSON for each row to `rows`, which lasts until the checkpoint is scored.
  virtual void begin(const checkpoint_reader& checkpoint, writable_file* rows) = 0;
  /// The same with no file, if this is the trainer, and its snapshot still holds that step. Returns whether it does.
  virtual bool begin_in_place(step_number /*step*/, writable_file* /*rows*/) { return false; }
  virtual bool reads_optimizers() const { return true; }
  virtual scoring_result advance() = 0;
  /// Throws if a process that is waiting for its next task has failed.
  virtual void check_idle() {}
};

/// A model with its optimizer and training data. It chooses its own batches and rates, and says where its data stands
/// in a number that only it interprets.
class training_model {
public:
  virtual ~training_model() = default;

  /// None if that is not known until it comes.
  virtual std::optional<step_number> last_step() const = 0;
  /// How many steps lie between scheduled checkpoints, where the config leaves that to the model.
  virtual std::optional<step_number> checkpoint_every() const { return std::nullopt; }

  /// Makes one step or more, and none after `until`.
  virtual step_result step(step_number until) = 0;
  /// Has steps that are under way end with the present one.
  virtual void pause() {}
  /// The outcomes not yet taken, oldest first. Unless `wait`, an accelerator may keep them back rather than stall.
  virtual std::vector<step_outcome> take_outcomes(bool wait) = 0;
  /// Moves the data on to where it stood after a bad step.
  virtual void skip_to(batch_number next_batch) = 0;
  /// The next steps take so many times the rates that they would, and leave no trace of that in a checkpoint.
  virtual void scale_rates(double scale) = 0;

  /// Tells the next steps from those of the same numbers that followed other rollbacks.
  virtual void set_lineage(std::uint64_t /*lineage*/) {}
  /// Fills the snapshot, reusing its memory.
  virtual void capture(snapshot& into) = 0;
  virtual void restore(const checkpoint_reader& from) = 0;
  /// For a replica that keeps no state of its own: does what rank 0 does, step by step, until the process is ended.
  virtual void follow(const std::function<void(step_number)>& /*on_step*/) {}

  // The rest is for a model that lives in a process of its own, as a script's does.

  /// Throws if that process has failed while it was waiting for its next task.
  virtual void check_idle() {}
  /// False once only a new process could be restored.
  virtual bool can_restore() const { return true; }
  /// The step after which it is worth holding a copy of the state, if it ever is.
  virtual std::optional<step_number> hold_due() const { return std::nullopt; }
  /// What it has measured since it last gave any, by the names in `usage`.
  virtual metric_map take_usage() { return {}; }
  virtual bool uses_gpu() const { return false; }
  /// Whether a new process could make so many steps again within the time for an autopsy.
  virtual bool can_examine(step_number /*steps*/) const { return false; }
  /// In the background. It reports `step_examined`, unless it is restored or destroyed first.
  virtual void begin_autopsy(const examine_step& /*order*/, const held_slot& /*held*/,
                             const checkpoint_opener& /*open*/) {}
  /// Overwrites the last copy, and the last snapshot.
  virtual held_copy hold() { return {}; }
  /// A hash of all that has to be the same for a replay to give the same losses. Empty if it need not.
  virtual std::string replay_terms() const { return {}; }
  /// Makes this step if that is quick, only so that whoever goes on has one to compare. Nothing may follow.
  virtual void try_step(step_number /*step*/) {}
  virtual bool has_epochs() const { return false; }
  virtual void restore_held(const held_state& /*from*/) {}
  virtual void give_result(const result_given& /*result*/) {}
  virtual void hear_follower(const replica_answer& /*answer*/) {}
  /// Scores with the model's own tensors, so `resume_after_scoring` has to follow before the next step.
  virtual std::unique_ptr<scoring_model> inline_scorer(const job_id& /*job*/) { return nullptr; }
  virtual void resume_after_scoring(const checkpoint_reader& /*own*/) {}
  /// As `begin_in_place` is to `begin`.
  virtual bool resume_in_place(step_number /*own_step*/) { return false; }
  /// Before any restore, takes a new process through a loop that is over, and on to the next.
  virtual next_phase pass_phase(const finish_training& /*end*/, const checkpoint_reader& /*last*/,
                                const checkpoint_reader* /*best*/, bool /*is_behind*/) {
    return {};
  }
  virtual void begin_finishing(const finish_training& /*order*/, const checkpoint_reader& /*last*/,
                               const checkpoint_reader* /*best*/) {}
  /// What the code after the loop has printed. None while it is under way.
  virtual std::optional<std::string> finish() { return std::string{}; }
  /// Once `finish` has answered. If there is one, the model trains on.
  virtual std::optional<next_phase> take_next_phase() { return std::nullopt; }
};

/// What a process that works for a job shows of itself.
struct child_vitals {
  step_number step = 0;
  bool loading = false;
  // Of a replica.
  std::int64_t position = 0;
  std::int64_t pulse = 0;  // Grows for as long as the process runs, even while it waits.
  bool spinning = false;   // The CPU time that it uses is only a way to wait.
};

/// Lives as long as its worker, and keeps what it has loaded.
class engine {
public:
  virtual ~engine() = default;

  virtual task_inspected inspect(const trial_config& config, const inspection_terms& terms) = 0;
  /// Unless `fresh`, a checkpoint is about to be restored.
  virtual std::unique_ptr<training_model> make_training_model(const job_setup& setup, bool fresh) = 0;
  virtual std::unique_ptr<scoring_model> make_scoring_model(const job_setup& setup) = 0;
  /// Whether tasks run in processes of their own, each of which ends with its model.
  virtual bool isolates_tasks() const { return false; }
  /// Drops `setup.held` unless every replica holds that step.
  virtual void agree_on_held(job_setup& /*setup*/) {}
  // Any thread may call these three.
  virtual std::vector<process_stack> stacks(const script_context& /*code*/, duration /*patience*/) const { return {}; }
  virtual child_vitals child() const { return {}; }
  /// Those that work for the job without being below the worker.
  virtual std::vector<pid_t> processes() const { return {}; }
};

}  // namespace troupe
