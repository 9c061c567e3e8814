// The subcommand of a script's worker that `troupe replay` becomes.
#pragma once

#include <fcntl.h>

#include <deque>
#include <future>

#include "cli/exit_status.hpp"
#include "cli/replay_request.hpp"
#include "runtime/core/base/temporary_folder.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/journal/findings_text.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/core/storage/step_record.hpp"
#include "runtime/platform/process/spawning.hpp"
#include "runtime/worker/loops/replica_rules.hpp"
#include "runtime/worker/script/step_replay.hpp"

namespace troupe {

/// A script's process is in a group of its own, and so may not read the terminal.
inline descriptor relay_input() {
  auto [near, far] = socket_pair();
  std::thread{[writing = std::move(near)] {
    std::array<char, 4096> chunk{};
    for (ssize_t got = 0; (got = ::read(STDIN_FILENO, chunk.data(), chunk.size())) > 0;)
      if (!send_bytes(writing.get(), {chunk.data(), static_cast<std::size_t>(got)}, {})) return;
  }}.detach();
  return std::move(far);
}

/// Prints what it finds. Returns whether they agree.
inline bool check_against_record(const replay_request& request, const std::vector<step_outcome>& made) {
  step_record record{path{request.run_directory} / layout::step_record(request.order.attempt.trial)};
  std::int64_t alike = 0;
  for (const step_outcome& outcome : made) {
    const step_trace was = outcome.step <= request.recorded_through ? record.at(outcome.step) : step_trace{};
    if (const std::optional<step_part> part = was ? differing_part(was, step_trace::of(outcome)) : std::nullopt) {
      print_result(fmt::format("step {} differs from the record in its {}, so what follows may not be what happened\n",
                               outcome.step, spoken(name_of(*part))));
      return false;
    }
    alike += was ? 1 : 0;
  }
  print_result(alike > 0
                   ? fmt::format("the batches and losses were the same as in the run, for {}\n", counted(alike, "step"))
                   : "no step could be compared with the record\n");
  return true;
}

inline replay_wishes wishes_for(const replay_request& request, const job_setup& setup, const path& scratch, int input) {
  const replay_options& options = request.options;
  const int rank = setup.place.rank;
  const auto open = [folder = setup.run_directory / layout::checkpoints(setup.attempt.trial),
                     use = checkpoint_use{rank, static_cast<int>(setup.crew.size())}](step_number step) {
    return open_checkpoint(real_file_system(), folder, step, use);
  };
  path state_file = options.state_file.empty() ? path{} : std::filesystem::absolute(options.state_file);
  if (rank > 0 && !state_file.empty())
    state_file.replace_extension(fmt::format(".rank-{}{}", rank, state_file.extension().string()));
  return {request.order,
          open,
          scratch / std::to_string(rank),
          false,
          state_file,
          options.debugs,
          rank == options.debugged_rank ? input : -1};
}

inline int replay_in_worker(const script_host& host, const replay_request& request) {
  const temporary_folder scratch;
  const descriptor input = request.options.debugs ? relay_input() : descriptor{};
  job_setup setup{
      .attempt = request.order.attempt,
      .config = parse_trial_config(request.config),
      .run_directory = request.run_directory,
      .meeting = std::make_shared<rendezvous>([](const std::string& /*key*/, const rendezvous::bytes& /*value*/) {}),
      .script = request.script,
      .strict_kernels = request.order.start.strict_kernels};
  const auto replicas = static_cast<int>(setup.config.train.replicas);
  if (request.options.debugged_rank >= replicas)
    throw input_error{"--rank", "the run has " + counted(replicas, "rank"), "count them from 0"};
  seat_here(setup, replicas);
  std::atomic<bool> has_failed = false;
  setup.gives_up = [&has_failed] { return has_failed.load(); };
  std::deque<step_replay> replays;
  std::vector<std::future<step_findings>> running;
  for (int rank = 0; rank < replicas; ++rank) {
    if (rank > 0) {
      const replica_seat& seat = setup.crew.at(static_cast<std::size_t>(rank));
      setup.place = {.rank = rank, .slot = seat.slot, .more_slots = seat.more_slots};
    }
    step_replay& replay = replays.emplace_back(host, setup, wishes_for(request, setup, scratch.get(), input.get()));
    running.push_back(std::async(std::launch::async, [&] {
      step_findings found = replay.run();
      // The others only follow.
      if (!found.failure.empty() && has_failed.exchange(true)) found.failure.clear();
      return found;
    }));
  }
  std::vector<step_findings> by_rank;
  std::string failure;
  for (std::future<step_findings>& each : running)
    failure += std::exchange(by_rank.emplace_back(each.get()).failure, "");
  std::vector<std::vector<step_outcome>> outcomes;
  outcomes.reserve(replays.size());
  for (const step_replay& replay : replays) outcomes.push_back(replay.outcomes());
  const std::size_t made = std::ranges::min_element(outcomes, {}, &std::vector<step_outcome>::size)->size();
  outcomes.front().resize(made);
  // One replica's outcomes are not pooled in a run either, and a mean of one may round.
  const bool is_exact =
      check_against_record(request, replicas > 1 ? pooled(outcomes, setup.config.recovery) : outcomes.front());
  const std::vector<step_findings> found = worth_telling(std::move(by_rank));
  if (const std::string cause = cause_in(found); !cause.empty()) print_result(cause + "\n");
  for (const std::string& line : autopsy_lines(found, request.order.step)) print_result("  " + line + "\n");
  if (!failure.empty()) throw std::runtime_error{"the script has failed in the replay: " + failure};
  if (!request.options.state_file.empty())
    print_result("the state before the step, and its batch, are in " + request.options.state_file + "\n");
  return is_exact ? exit_done : exit_not_exact;
}

}  // namespace troupe
