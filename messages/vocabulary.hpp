// The words that messages, events and policies share.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "messages/job_id.hpp"

namespace troupe {

using step_number = std::int64_t;
using batch_number = std::int64_t;
using trial_id = int;
using worker_id = std::int64_t;
using metric_map = std::map<std::string, double>;

/// After each of these steps, a rollback has training go on at that batch.
using jump_map = std::map<step_number, batch_number>;
/// After each of these steps, every learning rate is multiplied by that much, until the next.
using rate_scales = std::map<step_number, double>;

/// What a script's trainer measures of itself.
namespace usage {
inline constexpr const char* data_wait = "data_wait";  // A share of the steps' time, as is the next.
inline constexpr const char* gpu_use = "gpu_use";
inline constexpr const char* host_memory = "host_memory";  // In bytes, as is the next.
inline constexpr const char* gpu_memory = "gpu_memory";
}  // namespace usage

/// The coordinator's own machine.
inline constexpr const char* local_node = "local";

/// One start of one job. Every message between a supervisor and a worker carries it.
struct attempt_id {
  trial_id trial = 0;
  job_id job;
  int number = 0;

  bool operator==(const attempt_id&) const = default;
};

/// Any JSON value, kept as text so that this header needs no JSON library.
struct json_text {
  std::string text = "null";

  bool operator==(const json_text&) const = default;
};

/// The objective's value at a step.
struct score {
  step_number step = 0;
  double value = 0;

  bool operator==(const score&) const = default;
};

/// What "best" means.
struct objective_config {
  job_id job;
  std::string metric;
  bool maximise = false;

  /// Whether `value` beats `best` by more than `tolerance`. A non-finite value never does.
  bool gains(double value, std::optional<double> best, double tolerance = 0) const {
    return std::isfinite(value) && (!best || (maximise ? value > *best + tolerance : value < *best - tolerance));
  }
  std::string name() const { return job.text() + "/" + metric; }
  bool operator==(const objective_config&) const = default;
};

struct weighted_sum {
  double sum = 0;
  double weight = 0;
};

struct data_set_facts {
  std::int64_t file_rows = 0;  // Before any holdout is taken out.
  std::string fingerprint;
  std::string outline;     // The part of the fingerprint that edited code cannot change.
  bool repeatable = true;  // Loading an item twice gave the same item.
  std::string stamp;       // While the files have this stamp, the fingerprint need not be taken again.
  std::string shape;

  bool operator==(const data_set_facts&) const = default;
};
using data_facts = std::map<std::string, data_set_facts>;

/// What a script says of itself once it has reached its loop.
struct script_facts {
  std::vector<job_id> scorers;  // In the order of their definitions.
  std::optional<step_number> last_step;
  std::optional<std::int64_t> data_length;
  std::map<std::string, std::string> state;   // Each entry's kind and shapes.
  std::map<std::string, std::string> opened;  // Only in a journal of format 1: small text files, to their SHA-256.
  bool exact = true;
  std::int64_t replicas = 1;                    // How many it was run as. The length of its data may depend on that.
  std::map<std::string, double> rates;          // Each learning rate in `state`, before the first step.
  std::map<std::string, std::string> settings;  // What else its optimizers and schedulers begin with.
  std::optional<step_number> own_last_step;     // Where it would end if the config set no limit.
  std::string framework;                        // Whose loop it is, unless it is the script's own.
  std::string why_only_watched;                 // If not empty, it can only be started again from its top.
  std::vector<job_id> reporters;                // Evalers whose results come with the trainer's checkpoints.
  std::optional<objective_config> objective;    // What it goes by itself.
  std::optional<std::int64_t> threads;          // With which it gives the result that it does under `python`.
  // In the host's memory, once the optimizers have state: one copy of all, and what each further replica adds.
  std::int64_t snapshot_bytes = 0;
  std::int64_t follower_bytes = 0;
  std::optional<std::int64_t> loader_workers;  // If its data is a DataLoader.

  bool is_only_watched() const { return !why_only_watched.empty(); }
};

enum class input_kind {
  code,  // These two are pinned: jobs read a copy in the run directory.
  small_file,
  large_file,  // Only its size and samples of its content are known.
  data_set,    // Likewise, but the config names it, and its data set's fingerprint says whether it has changed.
};

struct input_record {
  input_kind kind = input_kind::code;
  std::int64_t bytes = 0;
  std::string hash;

  bool is_pinned() const { return kind == input_kind::code || kind == input_kind::small_file; }
  bool operator==(const input_record&) const = default;
};

/// By absolute path.
using input_records = std::map<std::string, input_record>;

/// What a run's result depends on, besides its config.
struct run_inputs {
  std::string home;  // The folder of the task's main file. What lies near it is looked for there if the project moves.
  std::string root;  // The folder that `copy` mirrors.
  std::string copy;  // In the run directory.
  input_records files;
  std::vector<std::string> outputs;  // What the script has read and also written, which is expected to change.
  std::string commit;
  std::map<std::string, std::string> packages;  // To their versions.

  bool operator==(const run_inputs&) const = default;
};

/// A file in a trial's checkpoints/.
struct checkpoint_file {
  std::string name;
  std::int64_t bytes = 0;
  std::string hash;

  bool operator==(const checkpoint_file&) const = default;
};

/// A checkpoint's files: its parts, if it has any, and last the step's own, which lists them.
struct checkpoint_ref {
  step_number step = 0;
  std::vector<checkpoint_file> files;
};

/// Which worker program runs a trial's jobs.
enum class engine_kind { libtorch, script };

// The journal stores the next six by name, and an unknown name reads as damage. A new one needs a new journal_format.

/// `unstated` is what a line without the field gives, until the journal's reader has filled it in.
enum class job_state {
  unstated,
  loading,
  ready,
  training,
  waiting_for_node,
  waiting_at_rung,
  waiting_for_scorer,
  finishing,  // A script's code after its loop.
};
/// What became of a job that was lost.
enum class job_fate { unstated, restarted, given_up, stopped, killed_unsaved };
enum class checkpoint_kind { scheduled, resume };
enum class trial_outcome { completed, early_stopped, pruned, diverged, failed };
enum class run_outcome { completed, partial, failed, interrupted };
enum class inexact_cause { replay, not_restored, data_order, set_up_differs, replicas_differ, other_weights };

enum class failure_kind {
  task_error,          // Worth another attempt.
  bad_input,           // The config or data is wrong, so another attempt would fail too.
  storage,             // The disk refused, which ends the run.
  lost_peer,           // Another process went away, which counts as a crash and not as the task's error.
  damaged_checkpoint,  // An earlier checkpoint has to be used.
  internal,            // A bug in troupe, which ends the command.
  misuse,              // A script has broken a rule. It is not retried, and a lone trial's is exit 2.
  crash,               // A script's process has died.
  needs_restart,       // Nobody's fault: the job can go on only in a new process.
  device_is_full,      // A script has run out of a GPU's memory.
};

constexpr bool is_waiting(job_state state) {
  return state == job_state::waiting_for_node || state == job_state::waiting_at_rung ||
         state == job_state::waiting_for_scorer;
}

constexpr auto names_of(engine_kind /*tag*/) { return std::array{"libtorch", "script"}; }
constexpr auto names_of(input_kind /*tag*/) { return std::array{"code", "small_file", "large_file", "data_set"}; }
constexpr auto names_of(job_state /*tag*/) {
  return std::array{"unstated",           "loading",  "ready", "training", "waiting_for_node", "waiting_at_rung",
                    "waiting_for_scorer", "finishing"};
}
constexpr auto names_of(job_fate /*tag*/) {
  return std::array{"unstated", "restarted", "given_up", "stopped", "killed_unsaved"};
}

constexpr auto names_of(checkpoint_kind /*tag*/) { return std::array{"scheduled", "resume"}; }
constexpr auto names_of(trial_outcome /*tag*/) {
  return std::array{"completed", "early_stopped", "pruned", "diverged", "failed"};
}
constexpr auto names_of(run_outcome /*tag*/) { return std::array{"completed", "partial", "failed", "interrupted"}; }
constexpr auto names_of(inexact_cause /*tag*/) {
  return std::array{"replay", "not_restored", "data_order", "set_up_differs", "replicas_differ", "other_weights"};
}
constexpr auto names_of(failure_kind /*tag*/) {
  return std::array{"task_error", "bad_input", "storage", "lost_peer",     "damaged_checkpoint",
                    "internal",   "misuse",    "crash",   "needs_restart", "device_is_full"};
}

template <class Enum>
  requires std::is_enum_v<Enum>
constexpr std::string_view name_of(Enum value) {
  return names_of(value).at(static_cast<std::size_t>(value));
}

/// The unqualified name of a struct, which is also its name in the journal and on the wire.
template <class T>
consteval std::string_view type_name() {
  std::string_view name = __PRETTY_FUNCTION__;
  name.remove_prefix(name.find("T = "));
  name = name.substr(0, name.find_first_of(";]"));
  return name.substr(name.find_last_of(": ") + 1);
}

}  // namespace troupe
