// The words that messages, events and policies share.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>

namespace troupe {

using step_number = std::int64_t;
using batch_number = std::int64_t;
using trial_id = int;
using worker_id = std::int64_t;
using metric_map = std::map<std::string, double>;

/// For each checkpoint that was rolled back to, the batch at which training goes on from it.
using jump_map = std::map<step_number, batch_number>;

inline constexpr std::string_view trainer_job = "trainer";
/// The coordinator's own machine.
inline constexpr const char* local_node = "local";

/// One start of one job. Every message between a supervisor and a worker carries it.
struct attempt_id {
  trial_id trial = 0;
  std::string job;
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

struct data_set_facts {
  std::int64_t file_rows = 0;  // Before any holdout is taken out.
  std::string fingerprint;
  std::string stamp;  // While the files have this stamp, the fingerprint need not be taken again.
  std::string shape;

  bool operator==(const data_set_facts&) const = default;
};
using data_facts = std::map<std::string, data_set_facts>;

enum class checkpoint_kind { scheduled, resume };
enum class trial_outcome { completed, early_stopped, pruned, diverged, failed };
enum class run_outcome { completed, partial, failed, interrupted };

enum class failure_kind {
  task_error,          // Worth another attempt.
  bad_input,           // The config or data is wrong, so another attempt would fail too.
  storage,             // The disk refused, which ends the run.
  lost_peer,           // Another process went away, which counts as a crash and not as the task's error.
  damaged_checkpoint,  // An earlier checkpoint has to be used.
};

constexpr auto names_of(checkpoint_kind /*tag*/) { return std::array{"scheduled", "resume"}; }
constexpr auto names_of(trial_outcome /*tag*/) {
  return std::array{"completed", "early_stopped", "pruned", "diverged", "failed"};
}
constexpr auto names_of(run_outcome /*tag*/) { return std::array{"completed", "partial", "failed", "interrupted"}; }
constexpr auto names_of(failure_kind /*tag*/) {
  return std::array{"task_error", "bad_input", "storage", "lost_peer", "damaged_checkpoint"};
}

template <class Enum>
  requires std::is_enum_v<Enum>
constexpr std::string_view name_of(Enum value) {
  return names_of(value).at(static_cast<std::size_t>(value));
}

/// The unqualified name of a struct, which is also its name in the journal and on the wire.
template <class T>
constexpr std::string_view type_name() {
  std::string_view name = __PRETTY_FUNCTION__;
  name.remove_prefix(name.find("T = "));
  name = name.substr(0, name.find_first_of(";]"));
  return name.substr(name.find_last_of(": ") + 1);
}

}  // namespace troupe
