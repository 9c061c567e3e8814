// What the coordinator's actors say to each other.
#pragma once

#include <vector>

#include "messages/jobs.hpp"

namespace troupe {

/// An actor's reminder to itself that a deadline has come.
struct wake_up {};

// -- Worker pool ------------------------------------------------------------------------------------------------------

/// Start this many workers ahead of need.
struct warm_up_workers {
  int count = 0;
  engine_kind engine;
};

struct hire_worker {
  attempt_id attempt;
  std::string log_file;
  std::string node;  // A name or a label. Empty: any.
  int slots = 0;     // How many replicas a trainer has. Other jobs hold no slot.
  engine_kind engine;
  std::string device = "cpu";     // As in the config.
  std::vector<int> own_slots;     // Those that the machine's queue has granted its trial. Empty: any that are free.
  int slots_each = 1;             // For each of its processes.
  std::optional<int> spare_from;  // No trainer of this run needs a node's slots from here on.
};

/// The run has nothing to do for now, and should hold no memory meanwhile.
struct dismiss_idle_workers {};

/// Why no worker can be had yet.
struct worker_awaited {
  attempt_id attempt;
  std::optional<std::string> reason;  // None: the wait is over.
};

/// One for each replica, in order of rank, once all of them are up.
struct worker_hired {
  attempt_id attempt;
  int pid = 0;
  std::string node;
  replica_placement place;
};

/// One of the attempt's nodes is leaving. The job should save and stop, and can then be hired elsewhere.
struct worker_recalled {
  attempt_id attempt;
};

/// Each hired attempt gets exactly one `worker_gone`: now, or when the process has exited.
struct release_worker {
  attempt_id attempt;
  bool kill = false;
};

/// The attempt can write nothing more: its worker was handed back, or its process has exited.
struct worker_gone {
  attempt_id attempt;
  std::string reason;
  bool with_its_node = false;
};

struct worker_connected {
  worker_id worker = 0;
  int pid = 0;
};

/// One of a worker's actors has thrown.
struct worker_broke {
  std::string text;
};

struct process_exited {
  worker_id worker = 0;
  std::string reason;
  bool with_its_node = false;
};

struct node_joined {
  events::node_joined offer;
  std::string address;              // Its end of the link.
  std::string coordinator_address;  // Ours.
};

/// It takes no more jobs, and goes once it has no worker left.
struct node_leaving {
  std::string node;
};

/// Followed by `process_exited` for each of its workers.
struct node_lost {
  events::node_lost loss;
};

// -- Recorder ---------------------------------------------------------------------------------------------------------

struct file_move {
  std::string from;
  std::string to;
  bool is_new = false;  // The run has no such file, so whatever else has that name is the user's.
};

struct file_text {
  std::string path;
  std::string text;
};

/// One change to the run directory, made in the order of these fields. Paths are relative to the run.
struct commit {
  std::vector<std::string> directories;
  std::vector<std::string> private_files;  // Made if need be, and readable by their owner alone.
  std::vector<file_text> files;
  std::vector<file_move> copies;
  std::vector<file_move> moves;
  std::vector<files_used> used;  // Those that are new to the run are pinned, and journalled.
  std::vector<event> events;
  std::vector<std::string> removals;
  std::vector<std::string> export_removals;
  std::vector<attempt_id> leftovers;  // Attempts whose temporary files are to go.
};

/// The sender's oldest unanswered commit is carried out.
struct committed {};

// -- Early stopper and pruning ----------------------------------------------------------------------------------------

struct judge_result {
  score result;
};

/// The trial may go on past this step.
struct result_accepted {
  step_number step = 0;
};

/// The trial ends as if training had ended at this step.
struct stop_trial {
  step_number step = 0;
};

struct judge_rung {
  trial_id trial = 0;
  score result;
};

struct rung_verdict {
  score result;
  bool promoted = false;
};

// -- Exporter ---------------------------------------------------------------------------------------------------------

struct export_checkpoint {
  trial_id trial = 0;
  std::string name;
  checkpoint_ref checkpoint;
  json_text task;                       // The config's [task], for `troupe predict`.
  std::vector<std::string> code_files;  // The task's own code, which travels with the weights.
};

/// Copy one of a trial's exports, with the trial's config, to the run's best/.
struct export_winner {
  trial_id trial = 0;
  std::string name;
};

struct export_done {
  std::string fingerprint;
};

struct export_failed {
  failure_kind kind = failure_kind::storage;
  std::string text;
};

// -- Scheduler --------------------------------------------------------------------------------------------------------

struct start_run {};

/// The machine's queue answers the scheduler's request: with slots, or with why there are none yet.
struct slots_offered {
  std::vector<int> slots;
  std::vector<std::string> names;
  std::string waiting_for;
};

/// The search has chosen the next trial's values.
struct values_chosen {
  json_text values;
};

/// Save and stop.
struct interrupt {};

/// Nothing more can be stored, so stop at once.
struct abort_run {
  std::string reason;
};

/// A supervisor has nothing left to do and no worker.
struct trial_finished {
  trial_id trial = 0;
  std::optional<events::trial_ended> ended;         // None if it was interrupted, or if `--jobs` left work undone.
  std::optional<objective_config> later_objective;  // That of its last phase, if it has had several.
};

/// What the scheduler hands to whoever started it.
struct run_finished {
  run_outcome outcome = run_outcome::completed;
  std::string reason;
};

}  // namespace troupe
