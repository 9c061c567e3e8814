#include "runtime/coordinator/machine/subscription.hpp"

#include <cmath>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/fail_fast.hpp"

namespace troupe {

subscription::subscription(subscriber& reader, std::function<void(const std::string&)> warn)
    : reader_{reader}, warn_{std::move(warn)} {}

void subscription::on(const event& fact) {
  if (fact.as<events::progress>() != nullptr || fact.as<events::job_status>() != nullptr) return;
  const std::scoped_lock lock{mutex_};
  if (!std::exchange(has_news_, true)) woken_.notify_one();
}

double subscription::pause_after_failure() const { return std::min(60.0, std::ldexp(0.25, std::min(failures_, 10))); }

bool subscription::try_once(bool is_last) {
  constexpr int most_warnings = 10;
  try {
    again_in_ = reader_.catch_up(is_last);
    failures_ = 0;
  } catch (const std::exception& error) {
    if (is_slip(error)) throw;
    if (failures_++ == 0 && warnings_++ < most_warnings) warn_(reader_.trouble() + ": " + error.what());
  }
  return failures_ == 0;
}

void subscription::follow(const std::stop_token& stop) {
  const instant began = std::chrono::steady_clock::now();
  while (!stop.stop_requested()) {
    const instant start = std::chrono::steady_clock::now();
    or_fail_fast("subscriber", [&] { try_once(false); });
    // Requests cost money, and the longer a run has gone on, the less a few seconds matter.
    const duration usual = from_seconds(std::clamp(to_seconds(start - began) / 3, 0.1, 10.0));
    const instant now = std::chrono::steady_clock::now();
    const instant wanted = now + from_seconds(failures_ > 0 ? pause_after_failure() : again_in_.value_or(3600));
    std::unique_lock lock{mutex_};
    woken_.wait_until(lock, stop, failures_ > 0 ? wanted : std::min(wanted, start + usual), [] { return false; });
    woken_.wait_until(lock, stop, wanted, [this] { return has_news_; });
    has_news_ = false;
  }
}

bool subscription::finish(double patience_secs) {
  thread_ = {};
  instant hopeful_at = std::chrono::steady_clock::now();
  while (true) {
    if (try_once(true)) {
      if (!again_in_) return true;
      hopeful_at = std::chrono::steady_clock::now();
    } else if (to_seconds(std::chrono::steady_clock::now() - hopeful_at) >= patience_secs) {
      return false;
    } else {
      std::this_thread::sleep_for(from_seconds(std::min({pause_after_failure(), 5.0, patience_secs / 4})));
    }
  }
}

}  // namespace troupe
