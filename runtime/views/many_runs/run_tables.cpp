#include "runtime/views/many_runs/run_tables.hpp"

#include <set>

#include "runtime/core/base/checksum.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/views/report/summary.hpp"

namespace troupe {
namespace {

using text_row = std::vector<std::string>;

std::string step_cell(const run_digest& run) {
  if (run.outcome == condition::unreadable) return "-";
  return run.last_step > run.step ? fmt::format("{} of {}", run.step, *run.last_step) : std::to_string(run.step);
}

std::string outcome_cell(const run_digest& run) {
  return spoken(name_of(run.verdict)) + (run.sweep ? ", " + counted(run.trials, "trial") : "");
}

std::string best_cell(const run_digest& run) {
  return run.best ? fmt::format("{:.4g} at step {}", run.best->value, run.best->step) : "-";
}

/// The files of the runs' copies of their code that are not the same in all. Empty unless each run has a copy.
std::vector<std::string> differing_files(const digested_runs& runs) {
  std::map<std::string, std::map<std::string, std::size_t>> counts;
  for (std::size_t at = 0; at < runs.digests.size(); ++at) {
    const path copy = runs.directories[at] / runs.digests[at].code_copy;
    if (runs.digests[at].code_copy.empty() || !std::filesystem::is_directory(copy)) return {};
    for (const auto& file : std::filesystem::recursive_directory_iterator{copy})
      if (file.is_regular_file())
        ++counts[file.path().lexically_relative(copy)][checksum_of(read_whole(real_file_system(), file.path()))];
  }
  std::erase_if(counts, [&](const auto& file) { return file.second.begin()->second == runs.digests.size(); });
  return keys_of(counts);
}

std::string code_line(const digested_runs& runs) {
  constexpr std::size_t longest_list = 400;
  if (code_versions(runs.digests).empty()) return "the code is the same\n";
  const std::string files = abridged(joined(differing_files(runs)), longest_list);
  return files.empty() ? "the code differs\n" : fmt::format("the code differs, in {}\n", files);
}

}  // namespace

std::string list_text(const digested_runs& runs) {
  std::vector<text_row> rows{{"run", "outcome", "step", "best", "by", "incidents", "last moved"}};
  std::string problems;
  for (std::size_t at = 0; at < runs.digests.size(); ++at) {
    const run_digest& run = runs.digests[at];
    rows.push_back({runs.directories[at].string(), outcome_cell(run), step_cell(run), best_cell(run),
                    run.objective.value_or("-"), run.incidents > 0 ? std::to_string(run.incidents) : "-",
                    run.moved > 0 ? clock_time(run.moved) : "-"});
    if (run.outcome == condition::unreadable) problems += run.reason + "\n";
  }
  return table_text(rows, "") + problems;
}

json list_json(const digested_runs& runs) {
  json rows = json::array();
  for (std::size_t at = 0; at < runs.digests.size(); ++at)
    rows.push_back(digest_json(runs.digests[at], runs.directories[at]));
  return {{"format", 1}, {"runs", rows}};
}

std::string comparison_text(const digested_runs& runs) {
  std::vector<text_row> rows{{""}};
  for (const path& directory : runs.directories) rows[0].push_back(directory.string());
  const auto add = [&](const std::string& label, const auto& cell) {
    rows.push_back({label});
    for (const run_digest& run : runs.digests) rows.back().push_back(cell(run));
  };
  for (const std::string& key : differing_settings(runs.digests))
    add(key, [&](const run_digest& run) { return run.settings.contains(key) ? run.settings.at(key) : "-"; });
  const std::string settings_line = rows.size() == 1 ? "the settings are the same\n" : "";
  add("outcome", outcome_cell);
  add("step", step_cell);
  add("best", best_cell);
  std::set<std::pair<job_id, std::string>> results;
  for (const run_digest& run : runs.digests)
    for (const auto& [job, metrics] : run.metrics)
      for (const auto& [name, value] : metrics) results.emplace(job, name);
  for (const auto& result : results)
    add(fmt::format("  {}/{}", result.first, result.second), [&](const run_digest& run) -> std::string {
      const auto found = run.metrics.find(result.first);
      if (found == run.metrics.end() || !found->second.contains(result.second)) return "-";
      return fmt::format("{:.4g}", found->second.at(result.second));
    });
  return table_text(rows, "") + settings_line + code_line(runs);
}

json comparison_json(const digested_runs& runs) {
  json settings = json::object();
  for (const std::string& key : differing_settings(runs.digests))
    for (const run_digest& run : runs.digests)
      settings[key].push_back(run.settings.contains(key) ? json(run.settings.at(key)) : json{});
  const bool code_differs = !code_versions(runs.digests).empty();
  json all = list_json(runs);
  all.update({{"settings", settings},
              {"code_differs", code_differs},
              {"differing_files", code_differs ? differing_files(runs) : std::vector<std::string>{}}});
  return all;
}

}  // namespace troupe
