#include "runtime/views/report/time_account.hpp"

#include <algorithm>
#include <numeric>

#include "runtime/core/base/overloaded.hpp"
#include "runtime/core/journal/voiding.hpp"

namespace troupe {

time_spent& time_spent::operator+=(const time_spent& other) {
  std::ranges::transform(seconds_, other.seconds_, seconds_.begin(), std::plus{});
  return *this;
}

double time_spent::total() const { return std::accumulate(seconds_.begin(), seconds_.end(), 0.0); }

std::optional<double> time_spent::goodput() const {
  if (total() <= 0) return std::nullopt;
  return (*this)[time_use::training] / total();
}

std::vector<std::pair<time_use, double>> time_spent::parts() const {
  std::vector<std::pair<time_use, double>> all;
  all.reserve(seconds_.size());
  for (const double seconds : seconds_) all.emplace_back(static_cast<time_use>(all.size()), seconds);
  return all;
}

void time_account::advance(double time) {
  if (use_ && time <= now_) return;
  if (use_) {
    spent_[*use_ == time_use::training && repairing_ ? time_use::repeated : *use_] += time - now_;
    elapsed_ += time - now_;
  }
  now_ = time;
}

void time_account::apply(const event& fact) {
  if (const auto voided = voided_by(fact))
    void_after(voided->after_step, fact.as<events::discarded>() != nullptr ? time_use::discarded : time_use::repeated);
  // A command that runs only the scorers has no trainer, and so no clock.
  const auto turn_to = [this](time_use use) {
    if (use_) use_ = use;
  };
  std::visit(overloaded{
                 [&](const events::trial_started&) { use_ = time_use::start_and_end; },
                 [&](const events::job_started& e) {
                   if (!e.job.trains()) return;
                   repairing_ = e.repairs;
                   has_begun_ = has_begun_ || e.attempt > 1;
                   on_status(job_state::loading);
                 },
                 [&](const events::job_status& e) {
                   if (e.job.trains()) on_status(e.state);
                 },
                 [&](const events::progress& e) { on_progress(e); },
                 [&](const events::checkpoint_saved& e) { on_saved(e); },
                 [&](const events::checkpoint_removed& e) { at_checkpoints_.erase(e.step); },
                 [&](const events::job_lost& e) {
                   if (e.job.trains()) on_lost(e);
                 },
                 [&](const events::rolled_back&) { turn_to(time_use::training); },
                 [&](const events::halted& e) {
                   const auto later = at_checkpoints_.lower_bound(e.step);
                   void_after(later == at_checkpoints_.begin() ? 0 : std::prev(later)->first, time_use::repeated);
                   turn_to(time_use::evalers);
                 },
                 [&](const events::discarded&) { turn_to(time_use::evalers); },
                 [&](const events::trial_ended& e) {
                   if (e.outcome == trial_outcome::failed) void_after(e.step, time_use::repeated);
                   close();
                 },
                 [](const auto&) {},
             },
             fact.body);
}

void time_account::on_status(job_state state) {
  switch (state) {
  case job_state::training:
    has_begun_ = true;
    use_ = time_use::training;
    break;
  case job_state::ready:
  case job_state::waiting_for_scorer:
    use_ = time_use::evalers;
    break;
  case job_state::waiting_for_node:
    if (use_ != time_use::restarts) use_ = time_use::rungs_and_nodes;
    break;
  case job_state::waiting_at_rung:
    use_ = time_use::rungs_and_nodes;
    break;
  case job_state::finishing:
    use_ = time_use::start_and_end;
    break;
  default:
    use_ = has_begun_ ? time_use::restarts : time_use::start_and_end;
  }
}

void time_account::on_progress(const events::progress& progress) {
  constexpr std::size_t most_recent = 4096;  // A checkpoint is journalled long before so many more steps are logged.
  const milestone before = recent_.back();
  const milestone reached{progress.step, spent_[time_use::training]};
  if (reached.step > before.step) {
    step_secs_ = (reached.trained - before.trained) / static_cast<double>(reached.step - before.step);
    recent_.push_back(reached);
    if (recent_.size() > most_recent) recent_.pop_front();
  }
  // After the last step there is nothing for the write to overlap with.
  if (progress.step == progress.last_step && use_) use_ = time_use::checkpoints;
}

void time_account::on_saved(const events::checkpoint_saved& saved) {
  if (repairing_) return;
  if (use_ == time_use::checkpoints && saved.step >= recent_.back().step) {
    use_ = time_use::evalers;
  } else {
    const double stall = std::clamp(saved.stall_ms / 1000, 0.0, spent_[time_use::training]);
    rebook(stall, time_use::checkpoints);
    for (milestone& later : recent_)
      if (later.step > saved.step) later.trained = std::max(0.0, later.trained - stall);
  }
  const double trained = trained_at(saved.step);
  at_checkpoints_[saved.step] = trained;
  while (!recent_.empty() && recent_.front().step <= saved.step) recent_.pop_front();
  recent_.push_front({saved.step, trained});
}

void time_account::on_lost(const events::job_lost& lost) {
  // A trainer that hangs still says that it is training. Its steps since the last log took only so long.
  const milestone last = recent_.back();
  const double needed = step_secs_ * static_cast<double>(std::max<step_number>(0, lost.step - last.step));
  if (step_secs_ > 0) rebook(std::max(0.0, spent_[time_use::training] - last.trained - needed), time_use::restarts);
  has_begun_ = true;
  use_ = time_use::restarts;
}

double time_account::trained_at(step_number step) const {
  const double all = spent_[time_use::training];
  const auto after = std::ranges::lower_bound(recent_, step, {}, &milestone::step);
  if (after == recent_.end()) return all;
  if (after->step == step) return std::min(all, after->trained);
  milestone before;
  if (after != recent_.begin()) {
    before = *std::prev(after);
  } else if (const auto later = at_checkpoints_.upper_bound(step); later != at_checkpoints_.begin()) {
    before = {std::prev(later)->first, std::prev(later)->second};
  }
  if (after->step <= before.step) return std::min(all, before.trained);
  const double part = static_cast<double>(step - before.step) / static_cast<double>(after->step - before.step);
  return std::clamp(before.trained + (part * (after->trained - before.trained)), 0.0, all);
}

void time_account::rebook(double seconds, time_use use) {
  spent_[time_use::training] -= seconds;
  spent_[use] += seconds;
}

void time_account::void_after(step_number step, time_use use) {
  const double kept = trained_at(step);
  rebook(spent_[time_use::training] - kept, use);
  at_checkpoints_.erase(at_checkpoints_.upper_bound(step), at_checkpoints_.end());
  recent_ = {{step, kept}};
}

time_spent time_account::spent_through(step_number step) const {
  time_account settled = *this;
  settled.void_after(step, time_use::repeated);
  return settled.spent_;
}

}  // namespace troupe
