#pragma once

#include "messages/jobs.hpp"
#include "runtime/core/base/clock.hpp"
#include "runtime/core/config/trial_config.hpp"
#include "runtime/core/journal/findings_text.hpp"

namespace troupe {

/// A bad step whose rollback waits for what the replicas find in it, but never for longer than they may take.
class pending_autopsy {
public:
  pending_autopsy(loss_out_of_bounds bad, const trial_config& config, instant now)
      : bad_{std::move(bad)},
        replicas_{config.train.replicas},
        deadline_{now + from_seconds(config.recovery.autopsy_secs + grace_secs)} {}

  const loss_out_of_bounds& bad() const { return bad_; }
  instant deadline() const { return deadline_; }

  void hear(const step_examined& news) {
    if (news.serial == bad_.serial) (heard_[news.rank] = news.findings).rank = news.rank;
  }

  bool is_over(instant now) const { return std::ssize(heard_) >= replicas_ || now >= deadline_; }

  std::vector<step_findings> findings() const {
    std::vector<step_findings> all;
    all.reserve(heard_.size());
    for (const auto& [rank, found] : heard_) all.push_back(found);
    return worth_telling(std::move(all));
  }

private:
  static constexpr double grace_secs = 5;

  loss_out_of_bounds bad_;
  std::int64_t replicas_;
  instant deadline_;
  std::map<int, step_findings> heard_;
};

}  // namespace troupe
