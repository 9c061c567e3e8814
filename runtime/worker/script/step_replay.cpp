#include "runtime/worker/script/step_replay.hpp"

#include <fcntl.h>

#include "runtime/core/base/text.hpp"
#include "runtime/core/journal/findings_text.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/platform/process/python_stacks.hpp"
#include "runtime/platform/process/worker_process.hpp"
#include "runtime/worker/script/step_report.hpp"

namespace troupe {
namespace {

descriptor copy_of(const descriptor& original) { return descriptor{::fcntl(original.get(), F_DUPFD_CLOEXEC, 0)}; }

}  // namespace

step_replay::step_replay(const script_host& beside, job_setup setup, replay_wishes wishes)
    : host_{.forks = {copy_of(beside.forks.requests), copy_of(beside.forks.lifeline)},
            .early = beside.early,
            .early_is_for = beside.early_is_for},
      setup_{std::move(setup)},
      wishes_{std::move(wishes)},
      nowhere_{::open("/dev/null", O_WRONLY | O_CLOEXEC)} {
  setup_.report = [](const job_report& /*of no account*/) {};
  setup_.wake = [] {};
}

step_replay::~step_replay() {
  process_.reset();
  std::error_code ignored;
  std::filesystem::remove_all(wishes_.scratch, ignored);
}

step_findings step_replay::run() {
  constexpr std::size_t longest_failure = 2000;
  try {
    start(1);
    if (make_steps(wishes_.order.step - (wishes_.debugs ? 0 : 1))) {
      setup_.held.reset();
      start(2);
      make_steps(0);
    }
  } catch (const std::exception& error) {
    const bool is_late = setup_.gives_up && setup_.gives_up() && wishes_.saves_batch;
    findings_.failure =
        is_late ? fmt::format("it took longer than recovery.autopsy_secs = {}", setup_.config.recovery.autopsy_secs)
                : abridged(error.what(), longest_failure);
    // Or the other replicas would wait for this one.
    process_.reset();
  }
  findings_.rank = setup_.place.rank;
  return findings_;
}

void step_replay::start(int pass) {
  process_.reset();
  outcomes_.clear();
  setup_.stand_in = fmt::format("replay {} {}", wishes_.order.serial, pass);
  script_role role = role_in_run(setup_, false);
  role.scratch = wishes_.scratch;
  role.output = wishes_.debugger_input < 0 ? nowhere_.get() : STDERR_FILENO;
  process_ = std::make_unique<script_process>(host_, setup_, role);
  const training_start& from = wishes_.order.start;
  for (const finish_training& end : from.phases) {
    const std::string best = end.best ? wishes_.open(end.best->step).file() : "";
    process_->send(frames::finish{wishes_.open(end.last.step).file(), best, end.best_results, true});
    process_->redeclare(process_->await());
  }
  step_ = setup_.held ? setup_.held->position.step : from.checkpoint.value().step;
  if (setup_.held) {
    process_->send(frames::restore_held{setup_.held->copy.description});
  } else {
    process_->send(frames::restore{wishes_.open(step_).file(), true});
  }
  frames::read<frames::restored>(await_answer());
}

bool step_replay::make_steps(step_number first_watched) {
  const step_number last = wishes_.order.step;
  make_until(first_watched - 1);
  while (step_ < last) {
    const frames::examined found = examine_next();
    if (found.began_earlier && first_watched > 0) return true;
    // What the user has asked to save is of the step that they have named.
    if (found.is_bad && wishes_.state_file.empty()) break;
  }
  return false;
}

void step_replay::make_until(step_number until) {
  const jump_map& jumps = wishes_.order.start.jumps;
  const rate_scales& rates = wishes_.order.start.rates;
  while (step_ < until) {
    const auto later_jump = jumps.upper_bound(step_);
    const auto later_rate = rates.upper_bound(step_);
    const step_number end = later_jump == jumps.end() ? until : std::min(until, later_jump->first);
    process_->send(frames::run{.until = end,
                               .next_batch = jumps.contains(step_) ? std::optional{jumps.at(step_)} : std::nullopt,
                               .rate_scale = later_rate == rates.begin() ? 1 : std::prev(later_rate)->second,
                               .alarm_above = bounds::infinity,
                               .may_spin = process_->may_spin()});
    const std::vector<step_outcome> made = outcomes_in(frames::read<frames::steps>(await_answer()), step_, end);
    if (made.empty()) throw std::runtime_error{fmt::format("the script's loop has ended after step {}", step_)};
    outcomes_.insert(outcomes_.end(), made.begin(), made.end());
    step_ = made.back().step;
  }
}

json step_replay::await_unless_hung() {
  // An autopsy has a limit of its own, and a debugger waits for its user.
  if (wishes_.saves_batch || wishes_.debugs) return process_->await();
  const double patience = setup_.config.recovery.hang_timeout_secs;
  const control_page& control = host_.control();
  step_number seen = control.step;
  activity_probe is_at_work;
  // In short waits, since another rank's failure calls this one off.
  for (instant moved = std::chrono::steady_clock::now(), now = moved; now - moved < from_seconds(patience);) {
    if (std::optional<json> frame = process_->await_for(std::chrono::milliseconds{100})) return std::move(*frame);
    now = std::chrono::steady_clock::now();
    const bool is_loading = control.loading != 0 && control.doing != occupation::spinning;
    const bool is_busy = (is_loading || control.doing == occupation::compiling) && is_at_work(host_.forks.processes());
    const step_number step = control.step;
    if (step != seen || is_busy) moved = now;
    seen = step;
  }
  std::vector<process_stack> stacks = stacks_of(process_->pid(), setup_.script, std::chrono::seconds{4});
  for (process_stack& stack : stacks) stack.rank = setup_.place.rank;
  throw std::runtime_error{fmt::format("step {} hung, with no progress for {}\n  {}", seen, time_span(patience),
                                       joined(stack_lines(stacks), "\n  "))};
}

/// Findings are kept as they come, since the script may not live to finish them.
json step_replay::await_answer() {
  while (true) {
    json frame = await_unless_hung();
    if (frames::is<frames::examined>(frame)) {
      const auto found = frames::read<frames::examined>(frame);
      findings_ = found.findings;
      if (!findings_.batch_file.empty())
        findings_.batch_file = path{findings_.batch_file}.lexically_relative(setup_.run_directory);
      if (found.is_final) return frame;
    } else if (frames::is<frames::want_result>(frame)) {
      const auto wanted = frames::read<frames::want_result>(frame);
      const auto known = std::ranges::find_if(wishes_.order.results, [&](const events::eval_done& result) {
        return result.job == wanted.job && result.step == wanted.step;
      });
      if (known == wishes_.order.results.end())
        throw std::runtime_error{fmt::format("the run has no result of {} at step {}", wanted.job, wanted.step)};
      process_->send(frames::result{known->metrics});
    } else {
      return frame;
    }
  }
}

frames::examined step_replay::examine_next() {
  const bool is_last = step_ + 1 == wishes_.order.step;
  frames::examine order{
      .is_last = is_last, .state_file = is_last ? wishes_.state_file : "", .debugs = is_last && wishes_.debugs};
  if (wishes_.saves_batch)
    order.batch_file = setup_.run_directory / layout::bad_batches(setup_.attempt.trial) /
                       fmt::format("{}.rank-{}.pt", layout::step_name(step_ + 1), setup_.place.rank);
  process_->send(
      order, order.debugs && wishes_.debugger_input >= 0 ? std::vector{wishes_.debugger_input} : std::vector<int>{});
  make_until(step_ + 1);
  return frames::read<frames::examined>(await_answer());
}

autopsy::autopsy(const script_host& beside, const job_setup& trainer, const examine_step& order, const held_slot& held,
                 const checkpoint_opener& open) {
  job_setup setup = trainer;
  setup.held = order.held_step ? held : std::nullopt;
  const instant deadline = std::chrono::steady_clock::now() + from_seconds(setup.config.recovery.autopsy_secs);
  setup.gives_up = [this, deadline] { return is_called_off_ || std::chrono::steady_clock::now() > deadline; };
  const path scratch =
      setup.run_directory / layout::scratch(setup.attempt.trial) / fmt::format("autopsy.{}", setup.place.rank);
  step_replay& replay = replay_.emplace(beside, std::move(setup), replay_wishes{order, open, scratch, true});
  thread_ = std::jthread{[this, &replay, report = trainer.report, attempt = order.attempt, serial = order.serial] {
    step_findings found = replay.run();
    if (!is_called_off_) report(step_examined{attempt, serial, std::move(found)});
  }};
}

}  // namespace troupe
