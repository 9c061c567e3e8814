// The facts that the journal holds. Struct and field names are the stored format: see docs/reference/run-directory.md.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "messages/findings.hpp"

namespace troupe::events {

inline constexpr int journal_format = 2;

struct run_started {
  int format = journal_format;
  bool resumed = false;
  int pid = 0;
  std::map<std::string, std::string> data;  // Data set to fingerprint.
  std::string code;                         // Fingerprint of the task's own code.
  std::string platform;                     // What the bits of a result depend on.
  int trials = 1;
  std::map<std::string, std::string> data_outline;  // What of each fingerprint edited code cannot change.
  std::optional<script_facts> script;
  std::string id;                         // Of a script's run. It stays the same when the run is continued.
  std::string code_copy;                  // The folder that this command's jobs import a script's source from.
  std::optional<std::int64_t> log_bytes;  // As in `job_lost`, of the first trial's trainer.
};

struct config_changed {
  std::string key;
  json_text old;
  json_text new_;  // A trailing underscore is not stored.
};

/// The resolved config from here on. A continued run is compared with this, since users may edit config.toml itself.
struct config_settled {
  json_text config;
};

/// The run's inputs from here on.
struct inputs_pinned {
  run_inputs inputs;
};

/// A job has used files that the run did not know of yet.
struct inputs_added {
  input_records files;
  std::vector<std::string> outputs;
};

/// The run goes on with these files as they are now, since the command accepted that.
struct inputs_changed {
  std::vector<std::string> files;
  std::optional<step_number> step;  // The last that was trained without the change. None in a sweep.
  int trials_started = 0;
};

struct trial_started {
  json_text params;
  std::optional<step_number> last_step;  // None if it is not known until it comes.
  std::optional<step_number> decay_steps;
};

/// A trial that had ended goes on, because the config now allows it or because it had failed.
struct trial_reopened {};

struct job_started {
  job_id job;
  int attempt = 0;
  int pid = 0;
  std::string node;
  step_number step = 0;
  int rank = 0;
  bool repairs = false;  // It only trains a damaged checkpoint again, so what came after `step` still holds.
  int worker_pid = 0;    // Differs from `pid` for a script, which has a process of its own.
};

struct job_status {
  job_id job;
  std::string text;
  job_state state = job_state::unstated;
};

struct job_lost {
  job_id job;
  int attempt = 0;
  std::string reason;
  step_number step = 0;
  std::string action;
  job_fate fate = job_fate::unstated;
  std::optional<std::int64_t> log_bytes;  // How long the job's log was then. `run_store` fills it in.
  std::vector<process_stack> stacks;
  double silent_secs = 0;  // If it hung.
};

struct progress {
  step_number step = 0;
  std::int64_t epoch = 0;
  double loss = 0;
  double learning_rate = 0;
  double steps_per_sec = 0;
  std::optional<step_number> last_step;
  metric_map metrics;  // The means of what else a script has logged.
  metric_map usage;    // Now and then, by the names in `usage`.
};

/// The trainer is at this step, and its next `progress` is a while off.
struct step_reached {
  step_number step = 0;
};

struct eval_done {
  job_id job;
  step_number step = 0;
  metric_map metrics;
  std::int64_t examples = 0;
};

struct job_warned {
  job_id job;
  std::string text;
};

/// After a restart, the same steps gave another loss than before.
struct replay_differs {
  step_number step = 0;
  double was = 0;
  double now = 0;
};

/// The trial's result may not be the one that its script would have given undisturbed. Training goes on.
struct not_exact {
  job_id job;
  step_number step = 0;
  inexact_cause cause = inexact_cause::replay;
  std::string name;  // Of the variable, or whatever else is to blame.
  std::string text;
  std::string fix;
};

/// From here on, a replay has to give the same losses only under these terms, which stand for the code, the hardware
/// and the like. Empty if it never has to.
struct replay_terms {
  std::string hash;
};

/// An epoch has had another length than the first, so the last step is not known until it comes.
struct last_step_moved {};

/// An operation has no deterministic kernel, so from here on the same steps need not give the same bytes.
struct kernels_relaxed {
  step_number step = 0;
  std::string operation;
};

/// From here on this evaler or decoder runs inside the trainer, since a GPU had too little memory.
struct moved_inline {
  job_id job;
  job_id out_of_memory;
};

/// A script has left one loop after this step, and has begun another.
struct phase_began {
  step_number step = 0;
  std::optional<score> best;  // Of the phase that is over, as is the next.
  std::vector<eval_done> results_at_best;
  std::optional<objective_config> objective;
  std::optional<step_number> last_step;
};

/// A script's code after its loop has run to its end.
struct script_finished {
  std::string output;
};

/// Training is over at a step other than the `last_step` of `trial_started`.
struct training_ended {
  step_number step = 0;
  bool foreseen = false;  // It was known before the step's checkpoint could be judged.
};

struct checkpoint_saved {
  step_number step = 0;
  checkpoint_kind kind = checkpoint_kind::scheduled;
  std::string path;
  double stall_ms = 0;
  std::vector<checkpoint_file> files;
};

struct checkpoint_removed {
  step_number step = 0;
};

struct checkpoint_damaged {
  step_number step = 0;
  std::string reason;
};

struct checkpoint_skipped {
  job_id job;
  step_number step = 0;
};

struct eval_started {
  job_id job;
  step_number step = 0;
};

struct decode_done {
  job_id job;
  step_number step = 0;
  metric_map metrics;
  std::int64_t examples = 0;
};

struct rolled_back {
  step_number from_step = 0;
  step_number to_step = 0;
  batch_number next_batch = 0;
  std::string reason;
  std::optional<std::int64_t> log_bytes;  // As in `job_lost`.
  std::int64_t depth = 1;                 // It grows while the trial goes bad before it has passed the last bad step.
  step_number floor = 0;                  // No later rollback goes back past this step.
  double rate_scale = 1;                  // What every learning rate is multiplied by from here on.
  bool voids = false;                     // It goes back past scheduled checkpoints, which are void with their results.
  std::optional<step_number> good_through;  // The steps up to here are made again with the batches that they had.
  bool widens = false;                      // The last rollback left out too little, and this one takes its place.
  std::vector<step_findings> autopsy;       // Of the replicas that have most to tell.

  /// The step after which the data moves on to `next_batch`, and the rates change.
  step_number parts_at() const { return good_through.value_or(to_step); }
};

/// A bad step with no rollback left. The trial diverges, unless an earlier checkpoint stops it first.
struct halted {
  step_number step = 0;
  std::string reason;
  std::optional<std::int64_t> log_bytes;  // These two are as in `rolled_back`.
  std::vector<step_findings> autopsy;
};

struct rung_judged {
  step_number step = 0;
  double value = 0;
  bool promoted = false;
};

struct discarded {
  step_number after_step = 0;
  trial_outcome outcome = trial_outcome::early_stopped;
};

struct exported {
  std::string name;
  step_number step = 0;
  std::string path;
  std::string fingerprint;  // Of the weights.
};

struct export_removed {
  std::string name;
};

struct node_joined {
  std::string node;
  std::vector<std::string> labels;
  int slots = 0;
};

struct node_lost {
  std::string node;
  std::string reason;
};

struct trial_ended {
  trial_outcome outcome = trial_outcome::completed;
  step_number step = 0;
  std::optional<score> best;
  std::string reason;
  bool misuse = false;  // It failed because its script broke a rule.
  int phase = 1;        // The one that it ended in.
};

struct run_ended {
  run_outcome outcome = run_outcome::completed;
  std::optional<trial_id> best_trial;
  std::string reason;
  bool aborted = false;  // The disk failed, not the trials, so the run is not over.
  bool misuse = false;
  std::optional<std::int64_t> log_bytes;  // As in `run_started`.
};

/// Every trial of this run starts from a checkpoint of another run, its parent, which need not exist any more.
struct forked {
  int format = 1;
  std::string parent;
  trial_id parent_trial = 0;
  step_number step = 0;
  std::vector<checkpoint_file> files;
  double rate_scale = 1;
  // These two are taken over only by a fork that changes no more than continuing the parent could.
  std::vector<rolled_back> rollbacks;
  std::optional<score> patience_from;  // The result that an early stop counts from.
  // The parent's, up to `step`. Long ones are thinned.
  std::vector<progress> curve;
  std::vector<eval_done> results;
};

/// No trial of a queued run has slots, and it has asked for some.
struct queue_waiting {
  std::string reason;
};

/// The trial holds these slots of the machine's pool until it ends, or the command does.
struct slots_taken {
  std::vector<std::string> slots;
};

/// An event that a later release wrote.
struct unknown {};

}  // namespace troupe::events

namespace troupe {

using event_body = std::variant<
    events::unknown, events::progress, events::run_started, events::config_changed, events::config_settled,
    events::trial_started, events::trial_reopened, events::job_started, events::job_status, events::job_lost,
    events::checkpoint_saved, events::checkpoint_removed, events::checkpoint_damaged, events::checkpoint_skipped,
    events::eval_started, events::eval_done, events::decode_done, events::rolled_back, events::halted,
    events::rung_judged, events::discarded, events::exported, events::export_removed, events::node_joined,
    events::node_lost, events::trial_ended, events::run_ended, events::training_ended, events::job_warned,
    events::replay_differs, events::script_finished, events::forked, events::queue_waiting, events::slots_taken,
    events::inputs_pinned, events::inputs_added, events::inputs_changed, events::not_exact, events::replay_terms,
    events::last_step_moved, events::kernels_relaxed, events::moved_inline, events::phase_began, events::step_reached>;

struct event {
  event_body body;
  std::optional<trial_id> trial;
  double time = 0;  // Unix seconds. Zero lets the journal fill it in.
  std::int64_t seq = 0;

  template <class Body>
  const Body* as() const {
    return std::get_if<Body>(&body);
  }

  std::string_view name() const {
    return std::visit([]<class Body>(const Body&) { return type_name<Body>(); }, body);
  }
};

}  // namespace troupe
