#pragma once

#include <deque>

#include "messages/json.hpp"

namespace troupe {

/// The part of a curve to show, in steps or in seconds of the trial's own clock.
struct curve_range {
  bool by_time = false;
  double from = -std::numeric_limits<double>::infinity();
  double to = std::numeric_limits<double>::infinity();
};

/// Values by step, which never double back.
class curve {
public:
  struct point {
    step_number step = 0;
    double elapsed = 0;
    double value = 0;
  };

  void add(point next) {
    rewind(next.step - 1);
    points_.push_back(next);
  }

  void rewind(step_number step) {
    while (!points_.empty() && points_.back().step > step) points_.pop_back();
  }

  /// `points` is [steps, values], and `secs` has their times. If the range holds more than `most`, each stands for
  /// `stride` neighbours: it has their mean, and `lows` and `highs` have their extremes, so that no spike is lost.
  /// A value that is not finite is null.
  json thinned(std::size_t most, const curve_range& range = {}) const;

  /// `steps`, `secs` and `values`, with nothing left out.
  json whole() const;

private:
  std::deque<point> points_;
};

/// All that a trial has logged and scored, less what is void.
struct trial_curves {
  static constexpr std::string_view loss = "loss";
  static constexpr std::string_view learning_rate = "learning_rate";
  static constexpr std::string_view speed = "steps_per_sec";

  std::map<std::string, std::map<job_id, curve>, std::less<>> by_metric;

  void apply(const event& fact, double elapsed);
};

}  // namespace troupe
