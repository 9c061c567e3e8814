#include "runtime/views/dashboard/file_excerpts.hpp"

#include <fstream>

#include "runtime/core/base/text.hpp"
#include "runtime/core/config/secrets.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/views/report/decode_samples.hpp"

namespace troupe {
namespace {

constexpr std::size_t most_samples = 50;
constexpr std::size_t most_offered_steps = 500;
constexpr std::size_t most_log_lines = 40;
constexpr std::int64_t most_log_bytes = 16 << 10;

/// A journal may have come from someone else.
bool names_own_files(const job_id& job) { return job.name.find('/') == std::string::npos && job.name != ".."; }

step_number nearest_step(const std::map<step_number, metric_map>& results, step_number wanted) {
  const auto after = results.lower_bound(wanted);
  if (after == results.end()) return results.rbegin()->first;
  if (after == results.begin()) return after->first;
  const step_number before = std::prev(after)->first;
  return wanted - before < after->first - wanted ? before : after->first;
}

}  // namespace

json decodes_data(const run_overview& run, trial_id trial, std::optional<step_number> wanted) {
  const trial_state& state = run.state.trials.at(trial);
  const step_number best = state.best() ? state.best()->step : std::numeric_limits<step_number>::max();
  json decodes = json::array();
  for (const auto& [job, record] : state.jobs) {
    if (!job.decodes() || record.results.empty() || !names_own_files(job)) continue;
    const step_number step = nearest_step(record.results, wanted.value_or(best));
    // Every step near the one shown, and ever fewer of the others, so that a few choices lead to any.
    const auto shown = std::distance(record.results.begin(), record.results.find(step));
    const auto stride = static_cast<std::ptrdiff_t>(record.results.size() / most_offered_steps) + 1;
    json steps = json::array();
    for (std::ptrdiff_t at = 0; const auto& [decoded, metrics] : record.results) {
      if (at % stride == 0 || std::abs(at - shown) <= stride || decoded == best || at + 1 == std::ssize(record.results))
        steps.push_back(decoded);
      ++at;
    }
    const auto samples = read_decode_samples(run.directory / layout::decode(trial, job, step), most_samples);
    const metric_map& metrics = record.results.at(step);
    const bool regresses = !metrics.contains("accuracy") && std::ranges::any_of(samples, &decode_sample::is_fractional);
    decodes.push_back({{"job", job.text()},
                       {"step", step},
                       {"steps", std::move(steps)},
                       {"metrics", as_json(metrics)},
                       {"regresses", regresses},
                       {"rows", as_json(samples)}});
  }
  return decodes;
}

json log_data(const run_overview& run, const incident& one) {
  const job_id job = one.job.value_or(trainer_job);
  if (!one.trial || !names_own_files(job)) return {};
  const std::string name = layout::log(*one.trial, job);
  std::error_code absent;
  const auto size = static_cast<std::int64_t>(std::filesystem::file_size(run.directory / name, absent));
  const std::optional<std::int64_t> then = one.occurrences.back().log_bytes;
  const std::int64_t end = absent ? 0 : std::clamp<std::int64_t>(then.value_or(size), 0, size);
  const std::int64_t start = std::max<std::int64_t>(0, end - most_log_bytes);
  std::string text(static_cast<std::size_t>(end - start), '\0');
  std::ifstream{run.directory / name, std::ios::binary}.seekg(start).read(text.data(), end - start);

  std::vector<std::string> lines = split(secret_store::of(real_file_system(), run.directory).masked(text), '\n');
  if (lines.back().empty()) lines.pop_back();
  if (start > 0 && lines.size() > 1) lines.erase(lines.begin());
  if (lines.size() > most_log_lines) lines.erase(lines.begin(), lines.end() - most_log_lines);
  // Of a progress bar, which redraws its line, only the last state is worth showing.
  for (std::string& line : lines) line.erase(0, line.rfind('\r', line.find_last_not_of('\r')) + 1);
  return {{"file", name}, {"lines", lines}, {"is_of_then", then.has_value()}};
}

}  // namespace troupe
