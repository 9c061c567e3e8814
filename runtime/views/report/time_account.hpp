#pragma once

#include <deque>

#include "messages/events.hpp"

namespace troupe {

enum class time_use { training, checkpoints, evalers, rungs_and_nodes, restarts, repeated, discarded, start_and_end };
constexpr auto names_of(time_use /*tag*/) {
  return std::array{"training", "checkpoint_stalls", "waiting_for_evalers", "waiting_for_rungs_and_nodes",
                    "restarts", "repeated_steps",    "discarded_steps",     "starting_and_finishing"};
}

/// Seconds of wall clock, by what they went into.
class time_spent {
public:
  double& operator[](time_use use) { return seconds_[static_cast<std::size_t>(use)]; }
  double operator[](time_use use) const { return seconds_[static_cast<std::size_t>(use)]; }
  time_spent& operator+=(const time_spent& other);

  double total() const;
  /// The share that went into steps that count. None before any time has passed.
  std::optional<double> goodput() const;
  std::vector<std::pair<time_use, double>> parts() const;

private:
  std::array<double, names_of(time_use{}).size()> seconds_{};
};

/// Books each second of a trial's trainer, while a command is running it, to one use. Training is booked as it happens,
/// and moved elsewhere when its steps turn out not to count.
class time_account {
public:
  /// Books the time up to an event. Workers date some events, so times may go back a little.
  void advance(double time);
  /// For one of the trial's events, once `advance` has had its time.
  void apply(const event& fact);
  /// The command has ended.
  void close() { use_.reset(); }

  const time_spent& spent() const { return spent_; }
  /// The same, if what came after the checkpoint at `step` is never going to be saved.
  time_spent spent_through(step_number step) const;
  /// `spent().total()`, which is the trial's own clock.
  double elapsed() const { return elapsed_; }
  /// On restarts and repeated steps.
  double lost() const { return spent_[time_use::restarts] + spent_[time_use::repeated]; }
  double waited() const { return spent_[time_use::evalers]; }

private:
  /// How much training had been booked when a step was made.
  struct milestone {
    step_number step = 0;
    double trained = 0;
  };

  void on_status(job_state state);
  void on_progress(const events::progress& progress);
  void on_saved(const events::checkpoint_saved& saved);
  void on_lost(const events::job_lost& lost);
  double trained_at(step_number step) const;
  void rebook(double seconds, time_use use);
  void void_after(step_number step, time_use use);

  time_spent spent_;
  double elapsed_ = 0;
  double now_ = 0;
  std::optional<time_use> use_;
  bool has_begun_ = false;  // From then on, loading is a restart.
  bool repairing_ = false;
  double step_secs_ = 0;
  std::map<step_number, double> at_checkpoints_;
  std::deque<milestone> recent_{milestone{}};  // From the last checkpoint on.
};

}  // namespace troupe
