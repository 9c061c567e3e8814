#include "runtime/views/dashboard/file_excerpts.hpp"

#include <fstream>

#include "runtime/core/base/input_file.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/config/secrets.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

constexpr std::size_t most_samples = 50;
constexpr std::int64_t most_rows_read = 100'000;
constexpr std::size_t most_tables = 64;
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

const decode_table& decode_shelf::table_in(const run_overview& run, const path& file) {
  const std::string key = file.string() + write_stamp::of(file).text();
  if (const auto known = tables_.find(key); known != tables_.end()) return known->second;
  if (tables_.size() == most_tables) tables_.clear();
  const bool is_script = run.state.started && run.state.started->script;
  return tables_[key] = read_decode_table(file, {most_samples, most_rows_read, !is_script});
}

std::optional<media_file> decode_shelf::media(const run_overview& run, const page_view& view) {
  const auto trial = run.state.trials.find(view.trial.value_or(0));
  if (trial == run.state.trials.end() || !view.decodes) return std::nullopt;
  for (const auto& [job, record] : trial->second.jobs) {
    if (job.text() != view.job || !names_own_files(job) || !record.results.contains(*view.decodes)) continue;
    const path file = run.directory / layout::decode(trial->first, job, *view.decodes);
    const decode_table& table = table_in(run, file);
    for (const std::vector<decoded_row>* rows : {&table.first_rows, &table.first_wrong_rows})
      if (const auto row = std::ranges::find(*rows, view.row, &decoded_row::row); row != rows->end())
        return read_media(file, *row, view.column);
  }
  return std::nullopt;
}

std::vector<page::decodes> decode_shelf::decodes_of(const run_overview& run, trial_id trial,
                                                    std::optional<step_number> wanted) {
  const trial_state& state = run.state.trials.at(trial);
  const step_number best = state.best() ? state.best()->step : std::numeric_limits<step_number>::max();
  std::vector<page::decodes> decodes;
  for (const auto& [job, record] : state.jobs) {
    if (!job.decodes() || record.results.empty() || !names_own_files(job)) continue;
    const step_number step = nearest_step(record.results, wanted.value_or(best));
    // Every step near the one shown, and ever fewer of the others, so that a few choices lead to any.
    const auto shown = std::distance(record.results.begin(), record.results.find(step));
    const auto stride = static_cast<std::ptrdiff_t>(record.results.size() / most_offered_steps) + 1;
    std::vector<step_number> steps;
    for (std::ptrdiff_t at = 0; const auto& [decoded, metrics] : record.results) {
      if (at % stride == 0 || std::abs(at - shown) <= stride || decoded == best || at + 1 == std::ssize(record.results))
        steps.push_back(decoded);
      ++at;
    }
    const path file = run.directory / layout::decode(trial, job, step);
    const metric_map& metrics = record.results.at(step);
    decode_table table = table_in(run, file);
    table.regresses = table.regresses && !metrics.contains("accuracy");
    decodes.push_back({job, step, std::move(steps), metrics, write_stamp::of(file).text(), {std::move(table)}});
  }
  return decodes;
}

std::optional<page::log_excerpt> log_excerpt_of(const run_overview& run, trial_id trial, const job_id& job,
                                                std::optional<std::int64_t> length) {
  if (!names_own_files(job)) return std::nullopt;
  const std::string name = layout::log(trial, job);
  std::error_code absent;
  const auto size = static_cast<std::int64_t>(std::filesystem::file_size(run.directory / name, absent));
  const std::int64_t end = absent ? 0 : std::clamp<std::int64_t>(length.value_or(size), 0, size);
  const std::int64_t start = std::max<std::int64_t>(0, end - most_log_bytes);
  std::string text(static_cast<std::size_t>(end - start), '\0');
  std::ifstream{run.directory / name, std::ios::binary}.seekg(start).read(text.data(), end - start);

  std::vector<std::string> lines = split(secret_store::of(real_file_system(), run.directory).masked(text), '\n');
  if (lines.back().empty()) lines.pop_back();
  if (start > 0 && lines.size() > 1) lines.erase(lines.begin());
  if (lines.size() > most_log_lines) lines.erase(lines.begin(), lines.end() - most_log_lines);
  // Of a progress bar, which redraws its line, only the last state is worth showing.
  for (std::string& line : lines) line.erase(0, line.rfind('\r', line.find_last_not_of('\r')) + 1);
  return page::log_excerpt{name, std::move(lines), length.has_value()};
}

}  // namespace troupe
