#include "runtime/control/worker_roster.hpp"

namespace troupe {

worker_id worker_roster::add_idle() {
  idle_.emplace("", ++next_);
  return next_;
}

worker_roster::assignment worker_roster::assign(const attempt_id& attempt) {
  const bool is_new = idle_.empty();
  if (is_new) add_idle();
  auto chosen = idle_.lower_bound({attempt.job, 0});
  if (chosen == idle_.end() || chosen->first != attempt.job) chosen = idle_.begin();
  const worker_id worker = chosen->second;
  idle_.erase(chosen);
  busy_[worker] = attempt;
  by_job_[{attempt.trial, attempt.job}] = worker;
  return {worker, is_new};
}

void worker_roster::make_idle(worker_id worker) {
  const std::string job = busy_.at(worker).job;
  remove(worker);
  idle_.emplace(job, worker);
}

void worker_roster::remove(worker_id worker) {
  if (const auto entry = busy_.extract(worker)) {
    by_job_.erase({entry.mapped().trial, entry.mapped().job});
  } else {
    std::erase_if(idle_, [&](const auto& idle) { return idle.second == worker; });
  }
}

std::optional<worker_id> worker_roster::worker_of(const attempt_id& attempt) const {
  const auto found = by_job_.find({attempt.trial, attempt.job});
  if (found == by_job_.end() || busy_.at(found->second) != attempt) return std::nullopt;
  return found->second;
}

std::optional<attempt_id> worker_roster::attempt_of(worker_id worker) const {
  const auto found = busy_.find(worker);
  return found == busy_.end() ? std::nullopt : std::optional{found->second};
}

}  // namespace troupe
