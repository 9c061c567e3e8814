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

/// A curve in so few points that it can be drawn. With a `stride` above 1, each stands for so many neighbours: it has
/// their mean, and `lows` and `highs` have their extremes, so that no spike is lost.
struct thin_curve {
  /// A value that is not finite.
  struct fault {
    step_number step = 0;
    double secs = 0;
    double value = 0;
  };

  std::vector<step_number> steps;
  std::vector<double> secs;
  std::vector<std::optional<double>> values;  // None where there is a fault.
  std::vector<std::optional<double>> lows;
  std::vector<std::optional<double>> highs;
  std::int64_t stride = 1;
  std::vector<fault> faults;  // One for each point that has any.
  std::optional<double> latest;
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

  thin_curve thinned(std::size_t most, const curve_range& range = {}) const;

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

  std::map<std::string, curve> usage;

  /// A fork's trial begins with its parent's curves, and its clock goes on from theirs.
  void apply(const event& fact, double elapsed, const std::optional<events::forked>& fork);

private:
  void add(const event& fact, double elapsed);
  void inherit(const events::forked& fork);

  double inherited_secs_ = 0;
};

}  // namespace troupe
