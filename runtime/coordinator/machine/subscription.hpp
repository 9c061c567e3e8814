#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "messages/events.hpp"
#include "runtime/core/base/clock.hpp"

namespace troupe {

/// Reads the journal at its own pace, and passes on to somewhere else what that has not yet had. How far it has come
/// is kept there or on disk, so a kill loses nothing.
class subscriber {
public:
  virtual ~subscriber() = default;
  /// Returns in how many seconds it has more to do, even if no event comes. With `is_last`, none will. If it throws,
  /// it is called again later.
  virtual std::optional<double> catch_up(bool is_last) = 0;
  /// The sentence with which a warning about a failure begins.
  virtual std::string trouble() const = 0;
};

/// Runs a subscriber on a thread of its own, so that nothing waits for it.
class subscription {
public:
  subscription(subscriber& reader, std::function<void(const std::string&)> warn);
  subscription(const subscription&) = delete;
  subscription& operator=(const subscription&) = delete;
  ~subscription() = default;

  void on(const event& fact);

  /// Has it catch up, on this thread. Returns false if it has done nothing but fail for that long.
  bool finish(double patience_secs);

private:
  void follow(const std::stop_token& stop);
  /// Returns whether that has worked.
  bool try_once(bool is_last);
  double pause_after_failure() const;

  subscriber& reader_;
  std::function<void(const std::string&)> warn_;
  std::optional<double> again_in_;
  int failures_ = 0;
  int warnings_ = 0;
  std::mutex mutex_;
  std::condition_variable_any woken_;
  bool has_news_ = false;
  std::jthread thread_{[this](const std::stop_token& stop) { follow(stop); }};
};

}  // namespace troupe
