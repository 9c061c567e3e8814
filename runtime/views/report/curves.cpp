#include "runtime/views/report/curves.hpp"

#include "runtime/core/journal/voiding.hpp"

namespace troupe {
namespace {

std::optional<double> if_finite(double value) { return std::isfinite(value) ? std::optional{value} : std::nullopt; }

double to_milliseconds(double seconds) { return std::round(seconds * 1000) / 1000; }

}  // namespace

thin_curve curve::thinned(std::size_t most, const curve_range& range) const {
  const auto place = [&](const point& each) { return range.by_time ? each.elapsed : static_cast<double>(each.step); };
  auto first = std::ranges::lower_bound(points_, range.from, {}, place);
  auto last = std::max(first, std::ranges::upper_bound(points_, range.to, {}, place));
  // With one more at each end, the line runs to the edges.
  if (first != points_.begin()) --first;
  if (last != points_.end()) ++last;
  const auto room = static_cast<std::ptrdiff_t>(most);
  const std::ptrdiff_t stride = std::max<std::ptrdiff_t>(1, (last - first + room - 1) / room);

  thin_curve thin{.stride = stride};
  if (!points_.empty()) thin.latest = points_.back().value;
  while (first != last) {
    const auto end = first + std::min(stride, last - first);
    double mean = 0;
    double finite = 0;
    double low = std::numeric_limits<double>::infinity();
    double high = -low;
    std::optional<double> fault;
    for (; first != end; ++first) {
      if (!std::isfinite(first->value)) {
        fault = first->value;
        continue;
      }
      ++finite;
      mean += (first->value / finite) - (mean / finite);  // A sum could overflow.
      low = std::min(low, first->value);
      high = std::max(high, first->value);
    }
    thin.steps.push_back(std::prev(end)->step);
    thin.secs.push_back(to_milliseconds(std::prev(end)->elapsed));
    thin.values.push_back(fault ? std::nullopt : std::optional{mean});
    if (fault) thin.faults.push_back({thin.steps.back(), thin.secs.back(), *fault});
    if (stride == 1) continue;
    thin.lows.push_back(if_finite(low));
    thin.highs.push_back(if_finite(high));
  }
  return thin;
}

json curve::whole() const {
  json steps = json::array();
  json secs = json::array();
  json values = json::array();
  for (const point& each : points_) {
    steps.push_back(each.step);
    secs.push_back(to_milliseconds(each.elapsed));
    values.push_back(as_json(each.value));
  }
  return {{"steps", std::move(steps)}, {"secs", std::move(secs)}, {"values", std::move(values)}};
}

void trial_curves::apply(const event& fact, double elapsed, const std::optional<events::forked>& fork) {
  if (const auto voided = voided_by(fact)) {
    for (auto& [metric, curves] : by_metric)
      for (auto& [job, values] : curves)
        if (voided->covers(job)) values.rewind(voided->after_step);
    for (auto& [name, values] : usage) values.rewind(voided->after_step);
  }
  if (fork && fact.as<events::trial_started>() != nullptr) inherit(*fork);
  add(fact, inherited_secs_ + elapsed);
}

/// The parent's times are worked out from its speed.
void trial_curves::inherit(const events::forked& fork) {
  std::map<step_number, double> secs_at{{0, 0}};
  for (const events::progress& logged : fork.curve) {
    const auto steps = static_cast<double>(logged.step - secs_at.rbegin()->first);
    if (logged.steps_per_sec > 0) inherited_secs_ += steps / logged.steps_per_sec;
    add({logged}, secs_at[logged.step] = inherited_secs_);
  }
  for (const events::eval_done& result : fork.results) {
    const auto next = secs_at.lower_bound(result.step);
    add({result}, next == secs_at.end() ? inherited_secs_ : next->second);
  }
}

void trial_curves::add(const event& fact, double elapsed) {
  const auto add = [&](std::string_view metric, const job_id& job, step_number step, double value) {
    auto found = by_metric.find(metric);
    if (found == by_metric.end()) found = by_metric.try_emplace(std::string{metric}).first;
    found->second[job].add({step, elapsed, value});
  };
  const auto add_all = [&](const job_id& job, const auto& logged) {
    for (const auto& [metric, value] : logged.metrics) add(metric, job, logged.step, value);
  };
  if (const auto* progress = fact.as<events::progress>()) {
    add(loss, trainer_job, progress->step, progress->loss);
    add(learning_rate, trainer_job, progress->step, progress->learning_rate);
    add(speed, trainer_job, progress->step, progress->steps_per_sec);
    add_all(trainer_job, *progress);
    for (const auto& [name, value] : progress->usage) usage[name].add({progress->step, elapsed, value});
  } else if (const auto* evaluated = fact.as<events::eval_done>()) {
    add_all(evaluated->job, *evaluated);
  } else if (const auto* decoded = fact.as<events::decode_done>()) {
    add_all(decoded->job, *decoded);
  }
}

}  // namespace troupe
