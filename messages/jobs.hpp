// What a supervisor and its jobs say to each other.
#pragma once

#include <optional>
#include <vector>

#include "messages/events.hpp"

namespace troupe {

// -- Supervisor to job ------------------------------------------------------------------------------------------------

/// A script leaves its loop with this checkpoint in its state, and runs to its end or to its next loop.
struct finish_training {
  attempt_id attempt;
  checkpoint_ref last;
  std::optional<checkpoint_ref> best;
  std::map<job_id, metric_map> best_results;
};

/// Where a trainer takes up its work.
struct training_start {
  std::optional<checkpoint_ref> checkpoint;  // None: fresh weights, to be saved as step 0.
  jump_map jumps;
  std::vector<step_number> scheduled;  // Scheduled checkpoints from there on, which stay so under any later schedule.
  step_number careful_through = 0;  // The last attempt failed here, perhaps from a bad step that it had yet to notice.
  rate_scales rates;
  bool trains_on = false;  // It is started for new steps alone, so it may begin at any that follows the checkpoint.
  std::vector<finish_training> phases;  // A script's loops that are over by that checkpoint.
  bool strict_kernels = true;           // Until an operation has had no deterministic one.
};

/// Where a process of a job stands.
struct replica_placement {
  int rank = 0;
  int slot = 0;                 // Within its node. It picks the GPU.
  std::string address;          // At which the other replicas can reach it.
  std::vector<int> more_slots;  // Of a process that has several GPUs.
  bool is_apart = false;        // A scorer has slots that no trainer has.
};

struct replica_seat {
  std::string node;
  int slot = 0;
  std::vector<int> more_slots;
};

/// What a script's jobs need to know of the run.
struct script_context {
  std::string run_id;     // Empty if the job is only a trial of the script, as in `troupe verify`.
  std::string code_root;  // A source file below this is read from the same place below `code_copy`.
  std::string code_copy;
  std::optional<step_number> fork_step;  // Of the parent's checkpoint, in which the script's own values take effect.
  std::vector<std::string> swept_flags;  // The params that are false in some trial of the sweep.
  std::map<std::string, std::string> early_variables;  // What the inspected script set above `import torch`.
  bool may_reuse_inspection = false;                   // What the inspected script has read is what the copy holds.
  bool has_siblings = false;  // Other trials, or a parent, name the same folders for their output.
  std::string mirror;         // On a node, the folder under which fetched files have the paths that they have at home.
};

struct start_job {
  attempt_id attempt;
  std::string run_directory;
  std::string config;  // The trial's config.toml.
  data_facts data;     // As they were when the run started.
  training_start start;
  double hang_timeout_secs = 0;
  replica_placement place;
  script_context script;
  std::vector<replica_seat> crew;  // By rank. Empty unless it is a script with several: see replicas.hpp.
};

/// Replicas find each other through these: each goes from one replica to the supervisor, and from there to all.
struct rendezvous_entry {
  attempt_id attempt;
  std::string key;
  std::vector<std::uint8_t> value;
};

/// How far the trainer may go. It holds a trial at a rung, and bounds the backlog. Neither number ever falls.
struct train_until {
  attempt_id attempt;
  step_number step = 0;
  std::int64_t checkpoints = 0;  // It pauses once this attempt has taken so many scheduled ones after step 0.
};

struct roll_back {
  attempt_id attempt;
  std::int64_t serial = 0;  // Of the `loss_out_of_bounds` that this answers.
  training_start start;
};

/// For every replica: make the steps from `start` again in another process, and look into the last.
struct examine_step {
  attempt_id attempt;
  std::int64_t serial = 0;  // As in `roll_back`.
  training_start start;
  step_number step = 0;
  std::vector<events::eval_done> results;  // Those that a script may ask for on the way.
  std::optional<step_number> held_step;    // The copy in memory to begin at, in place of the checkpoint.
  bool ends_trainer = false;               // Its process goes first, to make room.
};

struct save_resume_checkpoint {
  attempt_id attempt;
};

/// A checkpoint to evaluate or decode. The receiver holds a lease on the file until it answers or is gone.
struct checkpoint_saved {
  attempt_id attempt;
  checkpoint_ref checkpoint;
  job_id scorer;  // If the receiver is a trainer: the job that runs inside it.
};

/// The answer to `result_wanted`.
struct result_given {
  attempt_id attempt;
  std::int64_t serial = 0;
  metric_map metrics;
  int rank = 0;
};

/// The trial is to end at an earlier step. The trainer does nothing more of its own accord, and stays for
/// `finish_training`.
struct park_trainer {
  attempt_id attempt;
};

struct stop_job {
  attempt_id attempt;
  bool save = false;
  bool for_followers = false;  // They are stopped after rank 0, which may need them for its last save.
};

// -- Job to supervisor ------------------------------------------------------------------------------------------------
// The worker fills in each `rank`.

/// A script's process exists.
struct job_spawned {
  attempt_id attempt;
  int pid = 0;
  int rank = 0;
  std::optional<step_number> held_step;  // It goes on from there, which its worker holds, and not from its checkpoint.
};

struct job_warning {
  attempt_id attempt;
  std::string text;
};

struct job_inexact {
  attempt_id attempt;
  events::not_exact finding;
  std::optional<events::replay_differs> replay;  // If it is a loss that differs.
  int rank = 0;
};

/// The user's files that a job has come upon, each for the first time.
struct files_used {
  attempt_id attempt;
  std::map<std::string, std::int64_t> read;  // To the time of their last change then, in Unix nanoseconds.
  std::vector<std::string> written;
  int rank = 0;
};

/// Long work that is no step. An empty text says that it is over.
struct job_busy {
  attempt_id attempt;
  std::string text;
};

/// A script waits, inside a step, for a scorer's result.
struct result_wanted {
  attempt_id attempt;
  std::int64_t serial = 0;
  job_id scorer;
  step_number step = 0;
  int rank = 0;
};

struct training_finished {
  attempt_id attempt;
  std::string output;
};

/// In place of `training_finished`: the script has come to another loop.
struct phase_reached {
  attempt_id attempt;
  std::vector<job_id> evalers;
  std::optional<objective_config> objective;
  std::optional<step_number> last_step;
};

/// An operation has no deterministic kernel. The trainer fails next, so that another can go on without.
struct kernel_missing {
  attempt_id attempt;
  step_number step = 0;
  std::string operation;
  int rank = 0;
};

/// Data and model are loaded.
struct job_ready {
  attempt_id attempt;
};

/// Sent now and then, but only by a job that has made progress or is waiting for troupe.
struct job_alive {
  attempt_id attempt;
  step_number step = 0;
};

struct training_progress {
  attempt_id attempt;
  double time = 0;
  events::progress progress;
  std::string replay_terms;
};

/// The script's loop no longer ends where it said.
struct last_step_moved {
  attempt_id attempt;
};

/// There is no batch for the step after this one, whose scheduled checkpoint has been reported.
struct training_ended {
  attempt_id attempt;
  step_number step = 0;
};

/// The trainer has gone as far as its last `train_until` allows.
struct training_paused {
  attempt_id attempt;
  step_number step = 0;
};

/// A part of a checkpoint, which one replica has synced under a temporary name.
struct staged_part {
  int rank = 0;
  std::string hash;
};

/// A whole, finite checkpoint is synced under this attempt's temporary names.
struct checkpoint_written {
  attempt_id attempt;
  std::int64_t serial = 0;  // Counts this attempt's saves: after a rollback a step may come twice.
  checkpoint_ref checkpoint;
  checkpoint_kind kind = checkpoint_kind::scheduled;
  double stall_ms = 0;
  bool last = false;                     // Training ends here.
  std::vector<staged_part> staged;       // Its other parts are those of the checkpoint before.
  std::map<job_id, metric_map> results;  // What the trainer has found for it by itself.
};

/// A bad step. The trainer waits for `roll_back` or `stop_job`.
struct loss_out_of_bounds {
  attempt_id attempt;
  step_number step = 0;
  batch_number next_batch = 0;
  std::string reason;
  bool needs_restart = false;             // This process cannot go back.
  std::optional<step_number> spike_from;  // The first of the high losses that end with this step.
  std::int64_t serial = 0;  // Counts this attempt's: after a rollback a step may come twice, and so may a batch.
  std::optional<step_number> to_examine;  // Where the trouble seems to have begun, if there is time for an autopsy.
  std::optional<step_number> held_step;
};

struct step_examined {
  attempt_id attempt;
  std::int64_t serial = 0;
  step_findings findings;
  int rank = 0;
};

/// Of a job that has stood still for a while, or has crashed. None takes back the last. It is no sign of life.
struct job_stacks {
  attempt_id attempt;
  std::vector<process_stack> stacks;
  int rank = 0;
};

struct eval_started {
  attempt_id attempt;
  double time = 0;
  step_number step = 0;
};

struct eval_done {
  attempt_id attempt;
  double time = 0;
  step_number step = 0;
  metric_map metrics;
  std::int64_t examples = 0;
};

/// The predictions are synced under this attempt's temporary name.
struct decode_done {
  attempt_id attempt;
  double time = 0;
  step_number step = 0;
  metric_map metrics;
  std::int64_t examples = 0;
};

struct job_failed {
  attempt_id attempt;
  failure_kind kind = failure_kind::task_error;
  step_number step = 0;
  std::string text;
  std::string key;               // Of the config, if that is where the fault lies.
  bool worker_is_sound = false;  // The task ran in another process, which is gone.
  int rank = 0;
};

/// The job has let go of its model and files, and its worker is free.
struct job_stopped {
  attempt_id attempt;
  int rank = 0;
};

// -- Trainer and checkpointer -----------------------------------------------------------------------------------------

/// The kept buffer holds this step. It is the checkpointer's until `snapshot_released`.
struct save_checkpoint {
  std::int64_t serial = 0;
  step_number step = 0;
  checkpoint_kind kind = checkpoint_kind::scheduled;
  double stall_ms = 0;
  bool last = false;
};

struct snapshot_released {
  std::string non_finite_tensor;  // If not empty, nothing was written.
};

// -- Before a run starts ----------------------------------------------------------------------------------------------

/// What an inspection is told of the run that may follow it.
struct inspection_terms {
  bool all_local = true;  // Otherwise the devices that the config names may be on other nodes.
  script_context script;
  std::string run_directory;  // If set, the script is run as the first trial's trainer, and may go on as that.
  bool continues = false;     // That trainer has a checkpoint to go on from.
  // If the script now ends later than `earlier_last_step`, it is asked what its schedule would do after this
  // checkpoint.
  std::string checkpoint;
  step_number earlier_last_step = 0;
};

/// Load this config's data and model, and say what was found.
struct inspect_task {
  attempt_id attempt;
  std::string config;
  double hang_timeout_secs = 0;
  inspection_terms terms;
};

struct task_inspected {
  attempt_id attempt;
  data_facts data;
  std::int64_t parameters = 0;
  std::int64_t checkpoint_bytes = 0;
  std::int64_t export_bytes = 0;
  std::map<std::string, std::vector<std::string>> groups;  // Optimizer group to its tensors.
  std::map<job_id, std::vector<std::string>> metrics;      // Job to what it will report, where that is known.
  std::vector<std::string> code_files;      // The task's main file, then what it imports from beside itself.
  std::vector<std::string> imported_files;  // Those, and the code of the data sets.
  std::string code_fingerprint;
  std::string platform;
  std::vector<std::string> notes;
  std::optional<script_facts> script;
  std::map<std::string, std::vector<std::int64_t>> shapes;  // Of a checkpoint's tensors, unless those are very many.
  files_used files;
  std::vector<std::string> import_folders;      // The project's own, from which more code may be imported later.
  std::map<std::string, std::string> packages;  // Those in use, to their versions.
  std::map<std::string, std::string> early_variables;
  std::string loop_seed;                       // What a script has left PyTorch's generator seeded with.
  std::string schedule_fault;                  // Why its schedule does not reach its last step.
  std::optional<std::int64_t> devices_wanted;  // If so, nothing else was found: it has to be run as so many replicas.
};

}  // namespace troupe
