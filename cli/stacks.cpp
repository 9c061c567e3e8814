#include "cli/commands.hpp"
#include "cli/exit_status.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/journal/findings_text.hpp"
#include "runtime/platform/process/python_stacks.hpp"
#include "runtime/views/report/run_overview.hpp"

namespace troupe {

int stacks_command(const std::string& directory) {
  std::map<std::pair<trial_id, job_id>, std::map<int, events::job_started>> jobs;
  const run_overview run = run_overview::read(directory, [&](const run_overview& /*run*/, const event& fact) {
    if (fact.as<events::run_started>() != nullptr) jobs.clear();
    if (const auto* start = fact.as<events::job_started>())
      jobs[{fact.trial.value(), start->job}][start->rank] = *start;
  });
  if (run.process.pid == 0)
    throw input_error{directory, run.process.live ? "it runs on another machine" : "it is not running",
                      run.process.live ? "run this there" : "`troupe status` has the stacks of its hangs and crashes"};
  script_context code;
  if (run.state.inputs)
    code = {.code_root = run.state.inputs->root, .code_copy = run.directory / run.state.inputs->copy};
  std::string text;
  for (const auto& [which, ranks] : jobs) {
    if (run.state.trials.at(which.first).ended) continue;
    const std::string name = (run.state.sweep ? fmt::format("trial {}: ", which.first) : "") + which.second.text();
    std::vector<process_stack> stacks;
    for (const auto& [rank, start] : ranks) {
      if (start.node != local_node) {
        text += fmt::format("{}: rank {} is process {} on {}, which cannot be asked from here\n\n", name, rank,
                            start.pid, start.node);
        continue;
      }
      for (process_stack& stack : stacks_of(start.pid, code, std::chrono::seconds{4}))
        stacks.emplace_back(std::move(stack)).rank = rank;
    }
    if (!stacks.empty())
      text += fmt::format("{}\n  {}\n\n{}\n", name, joined(stack_lines(stacks), "\n  "), whole_stacks(stacks));
  }
  if (text.empty()) throw std::runtime_error{directory + " has no script running at the moment"};
  print_result(text);
  return exit_done;
}

}  // namespace troupe
