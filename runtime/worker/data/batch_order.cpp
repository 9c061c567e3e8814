#include "runtime/worker/data/batch_order.hpp"

#include "runtime/core/base/random.hpp"
#include "runtime/core/config/run_length.hpp"

namespace troupe {

std::vector<std::int64_t> rows_in_set(const trial_config& config, const std::string& name, std::int64_t source_rows) {
  const row_range range = rows_of(config.torch().data, name, source_rows);
  if (range.count == source_rows) return first_numbers(source_rows);
  // The run's seed has no say, so that trials with different seeds are judged on the same rows.
  const std::vector<std::int64_t> order = permutation(source_rows, seed_for(0, random_use::holdout, {}));
  std::vector<std::int64_t> rows{order.begin() + range.first, order.begin() + range.first + range.count};
  std::ranges::sort(rows);
  return rows;
}

batch_order::batch_order(batching_config train, std::int64_t seed,
                         std::map<std::string, std::vector<std::int64_t>> rows)
    : train_{std::move(train)}, seed_{seed} {
  double total = 0;
  for (const auto& [name, weight] : train_.data) total += weight;
  for (const auto& [name, weight] : train_.data) {
    const std::int64_t batches = batches_in(train_, name, std::ssize(rows.at(name)));
    streams_.push_back(
        {.name = name, .share = weight / total, .rows = std::move(rows.at(name)), .batches_per_pass = batches});
  }
}

// A stream's k-th turn is due at time (k + 1/2) / share, and turns are taken in order of time. That keeps the mix even
// over any stretch of training, and lets us start counting shortly before `batch` instead of at zero.
std::pair<std::size_t, std::int64_t> batch_order::turn(batch_number batch) const {
  if (streams_.size() == 1) return {0, batch};
  const auto earlier_time = static_cast<double>(std::max<std::int64_t>(0, batch - (2 * std::ssize(streams_))));
  std::vector<std::int64_t> turns;
  batch_number taken = 0;
  for (const stream& each : streams_) taken += turns.emplace_back(static_cast<std::int64_t>(earlier_time * each.share));
  const auto due = [&](std::size_t index) { return (static_cast<double>(turns[index]) + 0.5) / streams_[index].share; };
  for (;; ++taken) {
    std::size_t next = 0;
    for (std::size_t index = 1; index < streams_.size(); ++index)
      if (due(index) < due(next)) next = index;
    if (taken == batch) return {next, turns[next]};
    ++turns[next];
  }
}

batch_order::choice batch_order::at(batch_number batch) {
  const auto [index, turns] = turn(batch);
  stream& source = streams_[index];
  const std::int64_t pass = turns / source.batches_per_pass;
  if (train_.shuffle && source.shuffled_pass != pass)
    source.order = permutation(std::ssize(source.rows),
                               seed_for(seed_, random_use::shuffle, {static_cast<std::int64_t>(index), pass}));
  source.shuffled_pass = pass;
  const std::int64_t first = (turns % source.batches_per_pass) * train_.batch_size;
  choice chosen{.data_set = source.name};
  for (std::int64_t place = first; place < std::min(first + train_.batch_size, std::ssize(source.rows)); ++place) {
    const std::int64_t picked = train_.shuffle ? source.order[static_cast<std::size_t>(place)] : place;
    chosen.rows.push_back(source.rows[static_cast<std::size_t>(picked)]);
  }
  return chosen;
}

}  // namespace troupe
