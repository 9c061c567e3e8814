#include "runtime/worker/loops/replica_rules.hpp"

#include "runtime/worker/loops/bad_step.hpp"

namespace troupe {
namespace {

// With so many samples, chance gives such a lag less than once in 100,000 windows.
constexpr std::int64_t window_samples = 200;
constexpr double least_lag = 0.25;
constexpr step_number window_steps = 5;
constexpr int steady_windows = 2;

std::int64_t samples_in(const dwell_counts& dwell) {
  std::int64_t total = 0;
  for (const auto& [place, count] : dwell) total += count;
  return total;
}

step_outcome pool_step(const std::vector<const step_outcome*>& by_rank, const recovery_config& recovery) {
  step_outcome all = *by_rank.front();
  weighted_sum loss;
  std::map<std::string, weighted_sum> logged;
  std::vector<int> bad;
  for (std::size_t rank = 0; rank < by_rank.size(); ++rank) {
    const step_outcome& own = *by_rank[rank];
    all.next_batch = std::max(all.next_batch, own.next_batch);
    if (rank > 0) all.batch = (31 * all.batch) + own.batch;
    all.gradients_finite = all.gradients_finite && own.gradients_finite;
    if (all.non_finite.empty()) all.non_finite = own.non_finite;
    loss = {loss.sum + (own.loss * own.weight), loss.weight + own.weight};
    for (const auto& [name, value] : own.logged) logged[name] = {logged[name].sum + value, logged[name].weight + 1};
    if (why_bad(own, recovery)) bad.push_back(static_cast<int>(rank));
  }
  all.loss = loss.weight > 0 ? loss.sum / loss.weight : 0;
  all.weight = std::min(loss.weight, 1.0);
  for (const auto& [name, total] : logged) all.logged[name] = total.sum / total.weight;
  if (!bad.empty() && bad.size() < by_rank.size()) all.replica = bad.front();
  return all;
}

}  // namespace

std::vector<step_outcome> pooled(const std::vector<std::vector<step_outcome>>& by_rank,
                                 const recovery_config& recovery) {
  std::vector<step_outcome> all;
  std::vector<const step_outcome*> one_step(by_rank.size());
  for (std::size_t index = 0; index < by_rank.front().size(); ++index) {
    for (std::size_t rank = 0; rank < by_rank.size(); ++rank) one_step[rank] = &by_rank[rank].at(index);
    all.push_back(pool_step(one_step, recovery));
  }
  return all;
}

std::vector<slow_replicas::finding> slow_replicas::add(const std::vector<dwell_counts>& by_rank, step_number steps) {
  for (std::size_t rank = 0; rank < by_rank.size(); ++rank)
    for (const auto& [place, count] : by_rank[rank]) window_.at(rank)[place] += count;
  steps_ += steps;
  const auto is_thin = [](const dwell_counts& dwell) { return samples_in(dwell) < window_samples; };
  if (steps_ < window_steps || std::ranges::any_of(window_, is_thin)) return {};

  std::vector<finding> found;
  const std::vector<double> lag = lags();
  for (std::size_t rank = 0; rank < lag.size(); ++rank) {
    if (streaks_[rank] == steady_windows) continue;
    streaks_[rank] = lag[rank] >= least_lag ? streaks_[rank] + 1 : 0;
    if (streaks_[rank] == steady_windows) found.push_back({static_cast<int>(rank), lag[rank]});
  }
  window_.assign(window_.size(), {});
  steps_ = 0;
  return found;
}

/// For each replica, the most by which its share of time up to some collective exceeds that of the median replica.
std::vector<double> slow_replicas::lags() const {
  std::set<std::int64_t> places;
  std::vector<double> totals;
  for (const dwell_counts& dwell : window_) {
    for (const auto& [place, count] : dwell) places.insert(place);
    totals.push_back(static_cast<double>(samples_in(dwell)));
  }
  std::vector<double> shares(window_.size());
  std::vector<double> lag(window_.size());
  for (const std::int64_t place : places) {
    for (std::size_t rank = 0; rank < window_.size(); ++rank)
      if (const auto seen = window_[rank].find(place); seen != window_[rank].end())
        shares[rank] += static_cast<double>(seen->second) / totals[rank];
    std::vector<double> sorted = shares;
    std::ranges::sort(sorted);
    const double usual = sorted[(sorted.size() - 1) / 2];
    for (std::size_t rank = 0; rank < window_.size(); ++rank) lag[rank] = std::max(lag[rank], shares[rank] - usual);
  }
  return lag;
}

}  // namespace troupe
