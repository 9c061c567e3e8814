// What a worker and a script's process send each other: see docs/development/script-protocol.md. Python's side is
// python/troupe/_protocol/frames.py, and tests/frames.json holds the two together.
#pragma once

#include "messages/replicas.hpp"
#include "runtime/core/storage/element_type.hpp"
#include "runtime/core/storage/exports.hpp"
#include "runtime/platform/network/endpoint.hpp"
#include "runtime/platform/process/frame_socket.hpp"

namespace troupe::frames {

// -- From the worker --------------------------------------------------------------------------------------------------

/// What a process may do to the user's files: see docs/concepts/own-files.md.
enum class file_rights {
  all,
  once_restored,  // It has yet to learn which of them its checkpoint accounts for.
  new_files,
  once_scoring,
  none,  // It only makes steps again.
};

constexpr auto names_of(file_rights /*tag*/) {
  return std::array{"all", "once_restored", "new_files", "once_scoring", "none"};
}

struct start {
  job_id job;
  bool inspecting = false;
  trial_id trial = 0;
  int rank = 0;
  int replicas = 1;
  std::optional<endpoint> store;
  bool is_main = false;
  std::string id;
  std::string dir;
  file_rights rights = file_rights::new_files;
  std::string scratch;
  std::string logs;
  std::string mirror;
  std::vector<std::string> false_flags;
  std::vector<std::string> swept_flags;
  std::string file;
  std::string module;
  std::vector<std::string> args;
  std::string directory;
  std::int64_t seed = 0;
  std::int64_t threads = 1;
  bool deterministic = true;
  bool strict_kernels = true;
  double hang_timeout_secs = 0;
  bool has_siblings = false;
  bool has_store = false;
  bool validates_beside = false;
  std::string code_root;
  std::string code_copy;
  std::optional<step_number> fork_step;
  std::optional<step_number> max_steps;
  std::optional<double> max_epochs;
  std::optional<step_number> checkpoint_every;
  bool knows_early = false;
  std::map<std::string, std::optional<std::string>> before_early;
};

struct run {
  step_number until = 0;
  std::optional<batch_number> next_batch;
  double rate_scale = 1;
  double alarm_above = 0;
  bool careful = false;
  bool may_spin = true;
};

/// The next step is to be observed. Its report is followed by `examined`.
struct examine {
  bool is_last = false;
  std::string batch_file;
  std::string state_file;
  bool debugs = false;
};

struct foresee {
  std::string file;
};

struct capture {};

/// Here and in `score`, no file means the last capture.
struct restore {
  std::string file;
  bool resumed = false;
};

struct hold {};

struct restore_held {
  std::string description;
};

struct score {
  job_id job;
  std::string file;
  bool lacks_optimizers = false;
};

struct finish {
  std::string file;
  std::string best;
  std::map<job_id, metric_map> results;
  bool is_behind = false;  // The run is further on, so what the script writes up to its next loop is of no account.
};

struct result {
  metric_map metrics;
};

struct refused {
  std::string text;
  std::string fix;
};

// -- From the script --------------------------------------------------------------------------------------------------

struct ready {
  std::vector<job_id> scorers;
  std::optional<step_number> last_step;
  std::optional<step_number> checkpoint_every;
  bool has_epochs = false;
  std::optional<std::int64_t> data_length;
  bool exact = true;
  std::map<std::string, std::string> state;
  std::int64_t parameters = 0;
  std::int64_t checkpoint_bytes = 0;
  std::int64_t export_bytes = 0;
  std::vector<std::string> imported;
  std::vector<std::string> import_folders;
  std::map<std::string, std::string> packages;
  std::string platform;
  std::map<std::string, double> rates;
  std::map<std::string, std::string> settings;
  std::optional<step_number> own_last_step;
  std::string seed;
  std::string framework;
  std::string why_only_watched;
  std::vector<job_id> reporters;
  std::optional<objective_config> objective;
  std::optional<std::int64_t> threads;
  std::int64_t snapshot_bytes = 0;
  std::int64_t follower_bytes = 0;
  std::vector<std::string> never_finite;
  std::optional<std::int64_t> loader_workers;
};

struct used {
  std::map<std::string, std::int64_t> read;
  std::vector<std::string> written;
};

struct foreseen {
  std::string fault;
};

struct steps {
  step_number first = 0;
  std::vector<batch_number> next_batches;
  std::map<std::string, std::vector<std::optional<double>>> logged;
  std::int64_t epoch = 0;
  std::vector<double> learning_rates;
  std::vector<std::uint32_t> digests;
  bool last = false;
  bool wants_checkpoint = false;
  std::optional<step_number> last_step;
  std::string non_finite;
  dwell_counts dwell;
  double data_secs = 0;
  std::optional<double> gpu_use;
  std::optional<std::int64_t> gpu_bytes;
};

struct examined {
  step_findings findings;
  bool began_earlier = false;  // The state was not finite before the step.
  bool is_final = false;
  bool is_bad = false;  // On any replica.
};

enum class failure { error, misuse, lost_peer, needs_new_process, internal, device_is_full };

constexpr auto names_of(failure /*tag*/) {
  return std::array{"error", "misuse", "lost_peer", "needs_new_process", "internal", "device_is_full"};
}

struct failed {
  failure kind = failure::error;
  std::string text;
  std::optional<frames::steps> steps;
  step_number step = 0;
  batch_number next_batch = 0;
  std::string non_finite;
  std::optional<double> loss;
  std::string output;
  std::optional<std::map<std::string, std::string>> early_variables;
  std::optional<std::int64_t> devices;
  std::string kernel;  // The operation that has no deterministic one.
};

struct captured {
  std::vector<json> tensors;  // Each is [name, dtype, shape], and for a shard also the whole's shape and its start.
  std::string state;
  std::string exports;  // As JSON, like the state. The worker only checks it.
  std::vector<std::vector<std::string>> frozen;
  std::optional<std::vector<std::string>> parameters;
  std::vector<std::string> as_in_leader;  // Tensors that a follower has left out, since rank 0 has the same.
  std::map<std::string, std::string> export_files;
  std::map<job_id, metric_map> results;
};

struct held {
  std::string description;  // Only Python reads it.
};

struct store {
  int port = 0;
};

struct rows {
  std::string lines;
};

struct scored {
  metric_map metrics;
  std::int64_t examples = 0;
};

struct want_optimizers {};

struct want_result {
  job_id job;
  step_number step = 0;
};

struct finished {
  std::string output;
};

struct inexact {
  job_id job;
  inexact_cause cause = inexact_cause::not_restored;
  step_number step = 0;
  std::string name;
  std::string text;
  std::string fix;
};

struct warning {
  std::string text;
};

struct status {
  std::string text;
};

struct restored {
  std::optional<step_number> last_step;
};

}  // namespace troupe::frames
