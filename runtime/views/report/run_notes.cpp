#include "runtime/views/report/run_notes.hpp"

#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

/// The first samples hold the start.
constexpr double fewest_samples = 3;

std::optional<double> mean_of(const trial_activity& activity, const char* name) {
  const auto found = activity.usage.find(name);
  if (found == activity.usage.end() || found->second.weight < fewest_samples) return std::nullopt;
  return found->second.sum / found->second.weight;
}

std::string loader_note(double share, std::optional<std::int64_t> workers) {
  const std::string takes = fmt::format("takes {:.0f}% of each step", 100 * share);
  if (!workers) return "the data " + takes;
  return fmt::format("the loader {}, and has {}", takes, *workers == 0 ? "no workers" : counted(*workers, "worker"));
}

}  // namespace

std::string origin_text(const events::forked& origin) {
  return fmt::format("forked from {}{} at step {}",
                     origin.parent_trial == 0 ? "" : fmt::format("trial {} of ", origin.parent_trial), origin.parent,
                     origin.step);
}

std::vector<std::string> usage_notes(const run_overview& run, trial_id trial) {
  constexpr double much_waiting = 0.3;
  constexpr double little_use = 0.5;
  constexpr double much_memory = 1 << 30;
  const trial_activity& activity = run.activity.at(trial);
  const std::optional<script_facts>& script = run.state.started.value().script;
  std::vector<std::string> notes;
  if (const std::optional<double> share = mean_of(activity, usage::data_wait); share >= much_waiting)
    notes.push_back(loader_note(share.value(), script ? script->loader_workers : std::nullopt));
  if (const std::optional<double> share = mean_of(activity, usage::gpu_use); share && *share < little_use)
    notes.push_back(fmt::format("the GPU is busy for {:.0f}% of the time", 100 * *share));
  const score first = activity.settled_memory.value_or(activity.memory);
  if (activity.memory.value > std::max(2 * first.value, first.value + much_memory))
    notes.push_back(fmt::format("its memory has grown from {} at step {} to {} at step {}",
                                byte_count(static_cast<std::int64_t>(first.value)), first.step,
                                byte_count(static_cast<std::int64_t>(activity.memory.value)), activity.memory.step));
  return notes;
}

}  // namespace troupe
