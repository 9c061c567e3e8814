// The names inside a run directory, relative to it.
#pragma once

#include <fmt/format.h>

#include <optional>

#include "messages/vocabulary.hpp"
#include "runtime/core/base/file_system.hpp"

namespace troupe::layout {

inline constexpr const char* config = "config.toml";
inline constexpr const char* journal = "events.jsonl";
inline constexpr const char* secrets = "secrets.toml";
inline constexpr const char* detached_log = "coordinator.log";
inline constexpr const char* hook_log = "hooks.log";
inline constexpr const char* join_file = "join.toml";
inline constexpr const char* coordinator_key = "coordinator.toml";
inline constexpr const char* store_state = "store.json";
inline constexpr const char* digest = "digest.json";
inline constexpr const char* outlets = "outlets";
inline constexpr const char* batch = "slurm";
inline constexpr const char* winner = "best";
inline constexpr const char* best_export = "best";
inline constexpr const char* final_export = "final";
/// With its number, it names the export of a phase that another has followed.
inline constexpr const char* phase_export = "phase-";
inline constexpr const char* weights = "model.safetensors";
inline constexpr const char* description = "model.json";
inline constexpr const char* code = "code";
inline constexpr const char* fork = "fork";
inline constexpr const char* fork_origin = "origin.json";

inline std::string step_name(step_number step) { return fmt::format("step-{:08}", step); }

/// The step in a name that starts as `step_name` does.
inline std::optional<step_number> step_in(const std::string& name) {
  if (!name.starts_with("step-")) return std::nullopt;
  return std::strtoll(name.c_str() + std::string_view{"step-"}.size(), nullptr, 10);
}

inline std::string trial(trial_id id) { return fmt::format("trials/{}", id); }
inline std::string trial_config(trial_id id) { return trial(id) + "/" + config; }
inline std::string checkpoints(trial_id id) { return trial(id) + "/checkpoints"; }
inline std::string exports(trial_id id) { return trial(id) + "/exports"; }
inline std::string logs(trial_id id) { return trial(id) + "/logs"; }
inline std::string own_files(trial_id id) { return trial(id) + "/files"; }
/// Where a job's writes go that must not reach the trainer's files.
inline std::string scratch(trial_id id) { return trial(id) + "/scratch"; }
inline std::string all_callbacks(trial_id id) { return trial(id) + "/callbacks"; }
inline std::string all_decodes(trial_id id) { return trial(id) + "/decodes"; }

/// The name of a checkpoint's own file, and that of a part, which several checkpoints may share.
inline std::string checkpoint_name(step_number step) { return step_name(step) + ".safetensors"; }
inline std::string part_name(std::string_view hash) { return fmt::format("part-{}.safetensors", hash); }

inline std::string checkpoint_file(trial_id id, std::string_view name) {
  return fmt::format("{}/{}", checkpoints(id), name);
}
inline std::string checkpoint(trial_id id, step_number step) { return checkpoint_file(id, checkpoint_name(step)); }

inline std::string export_folder(trial_id id, std::string_view name) { return fmt::format("{}/{}", exports(id), name); }

inline std::string decodes(trial_id id, const job_id& job) { return fmt::format("{}/{}", all_decodes(id), job.name); }

inline std::string decode(trial_id id, const job_id& job, step_number step) {
  return fmt::format("{}/{}.jsonl", decodes(id, job), step_name(step));
}

inline std::string log(trial_id id, const job_id& job) { return fmt::format("{}/{}.log", logs(id), job); }

inline std::string digests(trial_id id, int rank) { return fmt::format("{}/digests-{}.bin", logs(id), rank); }

inline std::string step_record(trial_id id) { return logs(id) + "/steps"; }
inline std::string bad_batches(trial_id id) { return logs(id) + "/bad-batches"; }

inline std::string summaries(trial_id id, const job_id& job) {
  return fmt::format("{}/summaries/{}", trial(id), job.trains() ? "train" : job.text());
}

inline std::string callbacks(trial_id id, const job_id& job) {
  return all_callbacks(id) + (job.trains() ? "/train" : "/eval");
}

/// The folders that the user's code writes to, and those in which a script's process keeps account of that.
inline std::array<std::string, 7> own_folders(trial_id id) {
  // The lengths come after the files that they are of, so that a copy made in this order accounts for all it holds.
  return {own_files(id),         all_callbacks(id), scratch(id),    logs(id) + "/undone",
          logs(id) + "/lengths", step_record(id),   bad_batches(id)};
}

/// Where a pinned file lies in a copy that mirrors `root`.
inline path pinned(const path& root, const path& file) {
  const path inside = file.lexically_relative(root);
  return stays_inside(inside) ? inside : ".elsewhere" / file.relative_path();
}

inline std::string staging_suffix(const attempt_id& attempt) {
  return fmt::format(".attempt-{}.partial", attempt.number);
}

/// Where a worker writes `name`. Only the coordinator renames it, so a stale worker can publish nothing.
inline std::string staged(const std::string& name, const attempt_id& attempt) { return name + staging_suffix(attempt); }

/// A decoder's rows for a step, or one file of a trainer's checkpoint.
struct job_output {
  attempt_id writer;
  step_number step = 0;
  std::int64_t save = 0;  // The next save may write a file of the same name before this one is renamed.
  std::string part;       // A part's hash. Empty for the step's own file.
  int rank = 0;           // Two replicas may write the same part.
};

inline std::string staged(const job_output& output) {
  const auto& [writer, step, save, part, rank] = output;
  if (!writer.job.trains()) return staged(decode(writer.trial, writer.job, step), writer);
  const std::string name = checkpoint_file(writer.trial, part.empty() ? checkpoint_name(step) : part_name(part));
  return staged(fmt::format("{}.save-{}.rank-{}", name, save, rank), writer);
}

}  // namespace troupe::layout
