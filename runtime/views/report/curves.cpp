#include "runtime/views/report/curves.hpp"

#include "runtime/core/journal/voiding.hpp"

namespace troupe {
namespace {

json finite_or_null(double value) { return std::isfinite(value) ? json(value) : json{}; }

double to_milliseconds(double seconds) { return std::round(seconds * 1000) / 1000; }

}  // namespace

json curve::thinned(std::size_t most, const curve_range& range) const {
  const auto place = [&](const point& each) { return range.by_time ? each.elapsed : static_cast<double>(each.step); };
  auto first = std::ranges::lower_bound(points_, range.from, {}, place);
  auto last = std::max(first, std::ranges::upper_bound(points_, range.to, {}, place));
  // With one more at each end, the line runs to the edges.
  if (first != points_.begin()) --first;
  if (last != points_.end()) ++last;
  const auto room = static_cast<std::ptrdiff_t>(most);
  const std::ptrdiff_t stride = std::max<std::ptrdiff_t>(1, (last - first + room - 1) / room);

  json steps = json::array();
  json secs = json::array();
  json means = json::array();
  json lows = json::array();
  json highs = json::array();
  while (first != last) {
    const auto end = first + std::min(stride, last - first);
    double mean = 0;
    double finite = 0;
    double low = std::numeric_limits<double>::infinity();
    double high = -low;
    for (; first != end; ++first) {
      if (!std::isfinite(first->value)) continue;
      ++finite;
      mean += (first->value / finite) - (mean / finite);  // A sum could overflow.
      low = std::min(low, first->value);
      high = std::max(high, first->value);
    }
    steps.push_back(std::prev(end)->step);
    secs.push_back(to_milliseconds(std::prev(end)->elapsed));
    means.push_back(finite > 0 ? json(mean) : json{});
    if (stride == 1) continue;
    lows.push_back(finite_or_null(low));
    highs.push_back(finite_or_null(high));
  }
  return {{"points", json::array({std::move(steps), std::move(means)})},
          {"secs", std::move(secs)},
          {"stride", stride},
          {"lows", std::move(lows)},
          {"highs", std::move(highs)},
          {"latest", points_.empty() ? json{} : as_json(points_.back().value)}};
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

void trial_curves::apply(const event& fact, double elapsed) {
  if (const auto voided = voided_by(fact))
    for (auto& [metric, curves] : by_metric)
      for (auto& [job, values] : curves)
        if (voided->covers(job)) values.rewind(voided->after_step);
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
  } else if (const auto* evaluated = fact.as<events::eval_done>()) {
    add_all(evaluated->job, *evaluated);
  } else if (const auto* decoded = fact.as<events::decode_done>()) {
    add_all(decoded->job, *decoded);
  }
}

}  // namespace troupe
