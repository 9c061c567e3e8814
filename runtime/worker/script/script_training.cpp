#include "runtime/worker/script/script_training.hpp"

#include <fmt/format.h>

#include "runtime/core/base/text.hpp"
#include "runtime/worker/script/captured_state.hpp"
#include "runtime/worker/script/script_scoring.hpp"
#include "runtime/worker/script/step_report.hpp"

namespace troupe {
namespace {

double secs_since(instant start) { return to_seconds(std::chrono::steady_clock::now() - start); }

}  // namespace

step_result script_training::step(step_number until) {
  await_resumed();
  if (!granted_) grant(until);
  try {
    return hear();
  } catch (const script_failure& failure) {
    check_replay();
    take_last_words(failure.account());
    throw failure_at_step{failure.kind(), failure.what(), std::max(failure.account().step, step_)};
  } catch (const job_error& error) {
    check_replay();
    throw failure_at_step{error.kind(), error.what(), std::max(process_->host().control().step.load(), step_)};
  }
}

void script_training::check_replay() {
  const std::optional<job_inexact> found = replays_.take(process_->host().control(), first_granted_, lineage_);
  // All that follow the first differ too.
  if (found && !std::exchange(replay_has_differed_, true)) process_->setup().report(*found);
}

void script_training::try_step(step_number step) {
  constexpr double longest_step_secs = 1;
  if (replays_.terms().empty() || pace_.step_secs() > longest_step_secs) return;
  try {
    await_resumed();
    grant(step);
    process_->await_for(from_seconds(2 * longest_step_secs));
  } catch (const job_error&) {
    // The signal may have ended its loader's workers.
    return;
  }
  check_replay();
}

void script_training::grant(step_number until) {
  const job_setup& setup = process_->setup();
  const recovery_config& recovery = setup.config.recovery;
  process_->host().control().pause = 0;
  process_->host().control().step = 0;
  process_->captured_step.reset();
  granted_ = until;
  first_granted_ = step_ + 1;
  granted_at_ = std::chrono::steady_clock::now();
  process_->send(
      frames::run{.until = until,
                  .next_batch = jump_,
                  .rate_scale = rate_scale_,
                  .alarm_above = until >= recovery.begin_steps ? recovery.loss_upper_bound : bounds::infinity,
                  .careful = step_ < setup.careful_through,
                  .may_spin = process_->may_spin()});
  jump_.reset();
  process_->usage.look_at_memory(process_->pid(), step_);
}

step_result script_training::hear() {
  std::optional<json> frame = process_->poll();
  for (; frame && frames::is<frames::want_result>(*frame); frame = process_->poll())
    ask_for_result(frames::read<frames::want_result>(*frame));
  if (!frame) return under_way{waits_for_result_};
  const auto report = frames::read<frames::steps>(*frame);
  take(report);
  granted_.reset();
  if (!report.next_batches.empty()) check_replay();
  if (std::exchange(last_step_, report.last_step) != report.last_step)
    process_->setup().report(last_step_moved{process_->setup().attempt});
  if (report.next_batches.empty() && !report.last) refuse_frame("it made no step");
  if (report.next_batches.empty()) return data_ended{};
  process_->usage.add(report, secs_since(granted_at_));
  pace_.on_steps(step_, std::ssize(report.next_batches), secs_since(granted_at_));
  return stepped{step_, report.next_batches.back(), report.last, report.wants_checkpoint, report.dwell};
}

void script_training::ask_for_result(const frames::want_result& request) {
  const job_setup& setup = process_->setup();
  const auto scorer = setup.config.scorers.find(request.job);
  if (scorer == setup.config.scorers.end() || scorer->second.skips()) {
    const bool absent = scorer == setup.config.scorers.end();
    return process_->send(frames::refused{
        fmt::format("step.result asks for {}, which {}", request.job,
                    absent ? "this run does not have" : "may skip checkpoints"),
        absent ? "name one of the script's evalers" : "give it mode = \"every\", and no throttle_secs"});
  }
  if (waits_for_result_ || request.step < 1 || request.step > step_) refuse_frame("it asks for a result out of turn");
  waits_for_result_ = true;
  setup.report(result_wanted{setup.attempt, ++requests_, request.job, request.step});
}

void script_training::give_result(const result_given& result) {
  if (!waits_for_result_ || result.serial != requests_) return;
  waits_for_result_ = false;
  process_->send(frames::result{result.metrics});
}

void script_training::take(const frames::steps& report) {
  std::vector<step_outcome> made = outcomes_in(report, step_, granted_.value_or(step_));
  step_ += std::ssize(made);
  std::ranges::move(made, std::back_inserter(outcomes_));
}

/// However the script has ended, a loss or a tensor that is not finite makes that a bad step.
void script_training::take_last_words(const frames::failed& account) {
  if (!account.kernel.empty() || account.kind == frames::failure::misuse || account.kind == frames::failure::internal)
    return;
  if (account.steps) take(*account.steps);
  if (account.step == 0 || (account.non_finite.empty() && std::isfinite(account.loss.value_or(0)))) return;
  outcomes_.push_back({.step = account.step,
                       .next_batch = account.next_batch,
                       .loss = account.loss.value_or(0),
                       .non_finite = abridged(account.non_finite, 300)});
}

void script_training::capture(snapshot& into) {
  await_resumed();
  const instant start = std::chrono::steady_clock::now();
  process_->send(frames::capture{});
  process_->captured_step = step_;
  describe_snapshot(process_->await(), into);
  pace_.on_copied(step_, secs_since(start));
  const auto memory = process_->snapshot_memory()->map(static_cast<std::size_t>(into.own.index.lay_out()));
  if (!memory) refuse_frame("it lists more bytes than it has copied");
  into.own.data = memory->data;
  into.own.memory = memory->owner;
}

std::optional<step_number> script_training::hold_due() const {
  return process_->setup().config.checkpoint.in_memory ? std::optional{pace_.due()} : std::nullopt;
}

bool script_training::can_examine(step_number steps) const {
  const double needed_secs =
      process_->start_secs() + (static_cast<double>(std::max<step_number>(steps, 0)) * pace_.step_secs());
  return process_->declared().why_only_watched.empty() && needed_secs < process_->setup().config.recovery.autopsy_secs;
}

void script_training::begin_autopsy(const examine_step& order, const held_slot& held, const checkpoint_opener& open) {
  if (order.ends_trainer) process_->end();
  autopsy_.emplace(process_->host(), process_->setup(), order, held, open);
}

held_copy script_training::hold() {
  const instant start = std::chrono::steady_clock::now();
  await_resumed();
  process_->captured_step.reset();
  process_->send(frames::hold{});
  std::string description = frames::read<frames::held>(process_->await()).description;
  pace_.on_copied(step_, secs_since(start));
  return {process_->snapshot_memory(), std::move(description)};
}

void script_training::restore_held(const held_state& from) {
  process_->send(frames::restore_held{from.copy.description});
  await_restored(from.position.step);
}

void script_training::load(const checkpoint_reader& from, bool resumed) {
  autopsy_.reset();
  await_resumed();
  process_->captured_step.reset();
  process_->send(frames::restore{from.file(), resumed});
  await_restored(from.position().step);
}

void script_training::await_restored(step_number step) {
  last_step_ = frames::read<frames::restored>(process_->await()).last_step;
  step_ = step;
  pace_.start_over(step);
  outcomes_.clear();
}

bool script_training::resume_in_place(step_number own_step) {
  is_resuming_ = process_->captured_step == own_step;
  if (is_resuming_) process_->send(frames::restore{});
  return is_resuming_;
}

void script_training::await_resumed() {
  if (std::exchange(is_resuming_, false)) await_restored(step_);
}

std::unique_ptr<scoring_model> script_training::inline_scorer(const job_id& job) {
  await_resumed();
  return std::make_unique<script_scoring>(process_, job);
}

void script_training::begin_finishing(const finish_training& order, const checkpoint_reader& last,
                                      const checkpoint_reader* best) {
  autopsy_.reset();
  await_resumed();
  step_ = last.position().step;
  process_->captured_step.reset();
  process_->host().control().step = 0;
  process_->host().in_long_call = true;
  process_->send(frames::finish{last.file(), best != nullptr ? best->file() : "", order.best_results});
}

next_phase script_training::pass_phase(const finish_training& end, const checkpoint_reader& last,
                                       const checkpoint_reader* best, bool is_behind) {
  process_->send(frames::finish{last.file(), best != nullptr ? best->file() : "", end.best_results, is_behind});
  const json frame = process_->await();
  if (frames::is<frames::finished>(frame))
    throw job_error{
        failure_kind::misuse,
        fmt::format("the script has ended after step {}, where it went on to another loop before\n  fix: let "
                    "it take the same way each time, or start anew with another --dir",
                    end.last.step)};
  return enter_phase(frame);
}

next_phase script_training::enter_phase(const json& frame) {
  process_->redeclare(frame);
  process_->host().in_long_call = false;
  const frames::ready& declared = process_->declared();
  last_step_ = declared.last_step;
  return {{process_->setup().attempt, declared.reporters, declared.objective, last_step_}, declared.never_finite};
}

std::optional<std::string> script_training::finish() {
  constexpr std::size_t longest_output = 16 << 10;
  try {
    const std::optional<json> frame = process_->poll();
    if (!frame) return std::nullopt;
    if (!frames::is<frames::ready>(*frame))
      return abridged(frames::read<frames::finished>(*frame).output, longest_output);
    next_phase_ = enter_phase(*frame);
    return "";
  } catch (const script_failure& failure) {
    if (failure.kind() != failure_kind::task_error) throw;
    throw job_error{failure_kind::bad_input,
                    fmt::format("the code after the loop failed; the exports are in place:\n{}", failure.what())};
  }
}

}  // namespace troupe
