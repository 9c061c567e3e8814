#include "runtime/views/many_runs/run_tables.hpp"

#include <ranges>
#include <set>

#include "runtime/core/base/checksum.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/views/many_runs/input_differences.hpp"
#include "runtime/views/many_runs/parting.hpp"
#include "runtime/views/report/summary.hpp"

namespace troupe {
namespace {

using text_row = std::vector<std::string>;

std::string step_cell(const run_digest& run) {
  if (run.outcome == condition::unreadable) return "-";
  return run.last_step > run.step ? fmt::format("{} of {}", run.step, *run.last_step) : std::to_string(run.step);
}

std::string outcome_cell(const run_digest& run) {
  const std::string job =
      !run.job ? "" : " in job " + run.job->id + (run.job->waits ? " (" + run.job->reason + ")" : "");
  return spoken(name_of(run.verdict)) + job + (run.sweep ? ", " + counted(run.trials, "trial") : "");
}

std::string best_cell(const run_digest& run) {
  return run.best ? fmt::format("{:.4g} at step {}", run.best->value, run.best->step) : "-";
}

std::string fork_cell(const run_digest& run) {
  return run.forked ? fmt::format("{} at step {}", path{run.forked->parent}.filename().string(), run.forked->step)
                    : "-";
}

bool has_fork(const digested_runs& runs) {
  return std::ranges::any_of(runs.digests, [](const run_digest& run) { return run.forked.has_value(); });
}

/// Of the first with each of the others.
std::vector<parting> partings_among(const std::vector<run_overview>& runs) {
  std::vector<parting> found;
  for (const run_overview& other : runs | std::views::drop(1)) found.push_back(parting_of(runs.front(), other));
  return found;
}

/// A value that a sweep has drawn has 17 digits. They are all shown only if it takes them to tell two apart.
text_row brief(const text_row& cells) {
  text_row rounded = cells;
  for (std::string& cell : rounded)
    if (const json number = json::parse(cell, nullptr, false); number.is_number_float() && cell.size() > 12)
      cell = fmt::format("{:.4g}", number.get<double>());
  const auto kinds = [](const text_row& row) { return std::set(row.begin(), row.end()).size(); };
  return kinds(rounded) == kinds(cells) ? rounded : cells;
}

constexpr std::size_t longest_list = 400;

/// The runs' secrets are numbered together, so that those that differ can be seen to.
digested_runs digests_to_compare(const std::vector<run_overview>& overviews) {
  secret_store secrets;
  for (const run_overview& run : overviews)
    if (run.state.config)
      secrets.learn(secret_store::of(real_file_system(), run.directory).revealed(as_json(*run.state.config)));
  digested_runs runs;
  for (const run_overview& run : overviews) {
    runs.directories.push_back(run.name());
    run_digest& digest = runs.digests.emplace_back(digest_of(run));
    digest.settings = settings_of(run, digest.trial, &secrets);
  }
  return runs;
}

bool code_differs(const digested_runs& runs, const input_differences& inputs) {
  return !inputs.code.empty() || !code_versions(runs.digests).empty();
}

std::string input_lines(const digested_runs& runs, const input_differences& inputs) {
  std::string text = code_differs(runs, inputs) ? "the code differs" : "the code is the same";
  text += inputs.code.empty() ? "\n" : fmt::format(", in {}\n", abridged(joined(inputs.code), longest_list));
  if (!inputs.files.empty())
    text += fmt::format("the files differ, in {}\n", abridged(joined(keys_of(inputs.files)), longest_list));
  for (std::size_t at = 0; at < runs.digests.size(); ++at)
    for (const std::string& change : runs.digests[at].changes)
      text += fmt::format("in {}, {}\n", runs.directories[at].string(), change);
  return text;
}

void add_input_rows(const input_differences& inputs, std::vector<text_row>& rows) {
  constexpr std::size_t most_keys_shown = 30;
  const auto add = [&](const std::string& label, const input_differences::values& values) {
    rows.push_back({label});
    for (const std::optional<std::string>& value : values) rows.back().push_back(value.value_or("-"));
  };
  for (const auto& [file, keys] : inputs.files) {
    for (const auto& [key, values] : keys | std::views::take(most_keys_shown))
      add(fmt::format("{}: {}", file, key), values);
    if (keys.size() > most_keys_shown)
      rows.push_back({fmt::format("{}: {} more", file, keys.size() - most_keys_shown)});
  }
  for (const auto& [name, values] : inputs.versions) add(name, values);
}

}  // namespace

std::string list_text(const digested_runs& runs) {
  std::vector<text_row> rows{{"run", "outcome", "step", "best", "by", "incidents", "last updated"}};
  const bool names_parents = has_fork(runs);
  if (names_parents) rows[0].emplace_back("forked from");
  std::string problems;
  for (std::size_t at = 0; at < runs.digests.size(); ++at) {
    const run_digest& run = runs.digests[at];
    rows.push_back({runs.directories[at].string(), outcome_cell(run), step_cell(run), best_cell(run),
                    run.objective.value_or("-"), run.incidents > 0 ? std::to_string(run.incidents) : "-",
                    run.moved > 0 ? clock_time(run.moved) : "-"});
    if (names_parents) rows.back().push_back(fork_cell(run));
    if (run.outcome == condition::unreadable) problems += run.reason + "\n";
  }
  return table_text(rows, "") + problems;
}

json list_json(const digested_runs& runs) {
  json rows = json::array();
  for (std::size_t at = 0; at < runs.digests.size(); ++at)
    rows.push_back(as_json(row_of(runs.digests[at], runs.directories[at])));
  return {{"format", 1}, {"runs", rows}};
}

std::string comparison_text(const std::vector<run_overview>& overviews) {
  const digested_runs runs = digests_to_compare(overviews);
  const input_differences inputs = compare_inputs(overviews);
  std::vector<text_row> rows{{""}};
  for (const path& directory : runs.directories) rows[0].push_back(directory.string());
  const auto add = [&](const std::string& label, const auto& cell) {
    rows.push_back({label});
    for (const run_digest& run : runs.digests) rows.back().push_back(cell(run));
  };
  for (const std::string& key : differing_settings(runs.digests)) {
    add(key, [&](const run_digest& run) { return run.settings.contains(key) ? run.settings.at(key) : "-"; });
    rows.back() = brief(rows.back());
  }
  const std::string settings_line = rows.size() == 1 ? "the settings are the same\n" : "";
  add_input_rows(inputs, rows);
  if (has_fork(runs)) add("forked from", fork_cell);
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
  std::string text = table_text(rows, "") + settings_line + input_lines(runs, inputs);
  for (const parting& found : partings_among(overviews)) text += parting_text(found) + "\n";
  return text;
}

json comparison_json(const std::vector<run_overview>& overviews) {
  const digested_runs runs = digests_to_compare(overviews);
  const input_differences inputs = compare_inputs(overviews);
  json settings = json::object();
  for (const std::string& key : differing_settings(runs.digests))
    for (const run_digest& run : runs.digests)
      settings[key].push_back(run.settings.contains(key) ? json(run.settings.at(key)) : json{});
  std::vector<std::string> files = inputs.code;
  for (const auto& [file, keys] : inputs.files) files.push_back(file);
  json all = list_json(runs);
  all.update({{"settings", settings},
              {"code_differs", code_differs(runs, inputs)},
              {"differing_files", files},
              {"keys", as_json(inputs.files)},
              {"partings", as_json(partings_among(overviews))},
              {"versions", as_json(inputs.versions)}});
  return all;
}

}  // namespace troupe
