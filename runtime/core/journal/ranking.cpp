#include "runtime/core/journal/ranking.hpp"

#include <numeric>

namespace troupe {
namespace {

/// Lower is better.
std::pair<bool, double> standing_of(bool clean, std::optional<double> value, bool maximise) {
  return {!clean, value && !std::isnan(*value) ? (maximise ? -*value : *value) : bounds::infinity};
}

void sum_up(trial_group& group, const trial_ends& ends, bool maximise) {
  std::vector<double> values;
  for (const trial_id id : group.trials) {
    group.clean = group.clean && is_clean(ends.at(id).outcome);
    if (const auto& best = ends.at(id).best; best && is_clean(ends.at(id).outcome)) values.push_back(best->value);
  }
  std::ranges::stable_sort(group.trials, {}, [&](trial_id id) {
    const events::trial_ended& end = ends.at(id);
    return standing_of(is_clean(end.outcome), end.best ? std::optional{end.best->value} : std::nullopt, maximise);
  });
  group.counted = std::ssize(values);
  if (values.empty()) return;
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  group.mean = mean;
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  if (values.size() > 1) group.spread = std::sqrt(squares / (count - 1));
}

}  // namespace

std::vector<trial_group> ranked_groups(const trial_ends& ends, bool maximise, int repeats) {
  std::vector<trial_group> groups;
  for (const auto& [id, end] : ends) {
    if (groups.empty() || groups.back().trials.front() / repeats != id / repeats) groups.emplace_back();
    groups.back().trials.push_back(id);
  }
  for (trial_group& group : groups) sum_up(group, ends, maximise);
  // What a trial has reached in one phase says nothing against another's in a later one.
  std::ranges::stable_sort(groups, {}, [&](const trial_group& group) {
    const events::trial_ended& first = ends.at(group.trials.front());
    const auto [is_bad, cost] = standing_of(group.clean, group.mean, maximise);
    // Where no trial counts, how far the best one got still says something.
    const double reached =
        standing_of(false, first.best ? std::optional{first.best->value} : std::nullopt, maximise).second;
    return std::tuple{is_bad, -first.phase, cost, group.mean ? 0 : reached};
  });
  return groups;
}

std::vector<trial_id> ranked(const trial_ends& ends, bool maximise, int repeats) {
  std::vector<trial_id> order;
  order.reserve(ends.size());
  for (const trial_group& group : ranked_groups(ends, maximise, repeats))
    order.insert(order.end(), group.trials.begin(), group.trials.end());
  return order;
}

}  // namespace troupe
