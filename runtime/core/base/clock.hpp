#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

namespace troupe {

using instant = std::chrono::steady_clock::time_point;
using duration = std::chrono::steady_clock::duration;

/// Capped at ten years, so that adding the result to an instant cannot overflow.
inline duration from_seconds(double seconds) {
  constexpr double ten_years = 10 * 365 * 24 * 3600.0;
  return std::chrono::duration_cast<duration>(std::chrono::duration<double>{std::min(seconds, ten_years)});
}

inline double to_seconds(duration span) { return std::chrono::duration<double>{span}.count(); }

/// Unix seconds, to the microsecond.
inline double unix_time() {
  const auto since_epoch = std::chrono::system_clock::now().time_since_epoch();
  return static_cast<double>(std::chrono::duration_cast<std::chrono::microseconds>(since_epoch).count()) / 1e6;
}

inline std::optional<instant> earlier(std::optional<instant> one, std::optional<instant> other) {
  if (!one || !other) return one ? one : other;
  return std::min(*one, *other);
}

}  // namespace troupe
