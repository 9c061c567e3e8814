// Randomness as a function of position. The standard library's distributions differ between implementations, and a
// continued run must draw the same numbers after an upgrade, so these few lines are part of the stored format.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <numeric>
#include <vector>

namespace troupe {

/// Keeps the streams of different uses apart.
enum class random_use : std::uint8_t { weights, shuffle, holdout, batch, noise, scoring, sweep };

/// SplitMix64.
class random_stream {
public:
  explicit random_stream(std::uint64_t seed) : state_{seed} {}

  std::uint64_t next() {
    std::uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31U);
  }

  /// In [0, bound).
  std::uint64_t below(std::uint64_t bound) { return next() % bound; }

  /// In [0, 1).
  double fraction() { return static_cast<double>(next() >> 11U) * 0x1p-53; }

private:
  std::uint64_t state_;
};

inline std::uint64_t seed_for(std::int64_t run_seed, random_use use, std::initializer_list<std::int64_t> position) {
  std::uint64_t seed = random_stream{static_cast<std::uint64_t>(run_seed)}.next() ^ static_cast<std::uint64_t>(use);
  for (const std::int64_t part : position) seed = random_stream{seed}.next() ^ static_cast<std::uint64_t>(part);
  return random_stream{seed}.next();
}

inline std::vector<std::int64_t> first_numbers(std::int64_t count) {
  std::vector<std::int64_t> numbers(static_cast<std::size_t>(count));
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

inline std::vector<std::int64_t> permutation(std::int64_t count, std::uint64_t seed) {
  std::vector<std::int64_t> order = first_numbers(count);
  random_stream random{seed};
  for (std::size_t left = order.size(); left > 1; --left) std::swap(order[left - 1], order[random.below(left)]);
  return order;
}

}  // namespace troupe
