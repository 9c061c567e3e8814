#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace troupe {

/// The small key-value store through which a job's replicas find each other. Its entries travel as troupe's own
/// messages, because c10d's TCPStore would listen on every interface.
class rendezvous {
public:
  using bytes = std::vector<std::uint8_t>;

  explicit rendezvous(std::function<void(const std::string&, const bytes&)> send) : send_{std::move(send)} {}

  void publish(const std::string& key, const bytes& value) {
    deliver(key, value);
    send_(key, value);
  }

  void deliver(const std::string& key, const bytes& value) {
    const std::scoped_lock lock{mutex_};
    entries_[key] = value;
    arrived_.notify_all();
  }

  /// Ends each wait with an exception.
  void abandon() {
    const std::scoped_lock lock{mutex_};
    is_abandoned_ = true;
    arrived_.notify_all();
  }

  bool has(const std::string& key) {
    const std::scoped_lock lock{mutex_};
    return entries_.contains(key);
  }

  /// Unless it `gives_up`, the supervisor's watchdog bounds this wait.
  bytes await(const std::string& key, const std::function<bool()>& gives_up = {}) {
    std::unique_lock lock{mutex_};
    while (!entries_.contains(key) && !is_abandoned_ && !(gives_up && gives_up()))
      arrived_.wait_for(lock, std::chrono::milliseconds{100});
    return entries_.at(key);
  }

private:
  std::function<void(const std::string&, const bytes&)> send_;
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::map<std::string, bytes> entries_;
  bool is_abandoned_ = false;
};

}  // namespace troupe
