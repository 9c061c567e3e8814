#pragma once

#include <mutex>
#include <thread>

#include "runtime/coordinator/machine/queue_folder.hpp"
#include "runtime/coordinator/scheduling/trial_supplies.hpp"

namespace troupe {

/// One run's side of the machine's queue. Its thread sleeps until a ticket changes, or the owner of one dies.
class machine_queue final : public slot_supply {
public:
  /// A slot's number in this run is its place in `usable`.
  machine_queue(path run, std::vector<std::string> usable);
  machine_queue(const machine_queue&) = delete;
  machine_queue& operator=(const machine_queue&) = delete;
  ~machine_queue() override;

  void ask(trial_id trial, int slots, std::function<void(slots_offered)> answer, failure_sink fail) override;
  void release(trial_id trial) override;

private:
  struct request {
    queue_ticket ticket;
    std::function<void(slots_offered)> answer;
    std::string waiting_for;
  };

  void wake();
  void serve(const std::stop_token& stop);
  void catch_up();
  void try_to_take(const std::vector<queue_ticket>& tickets);

  path run_;
  std::vector<std::string> usable_;
  queue_folder folder_;
  descriptor changes_;
  descriptor wakings_;

  std::mutex mutex_;
  std::vector<std::function<void()>> orders_;  // The thread carries them out, in its turn at the folder.
  failure_sink fail_;

  std::optional<request> request_;
  std::map<trial_id, std::int64_t> numbers_;
  std::jthread thread_;
};

}  // namespace troupe
