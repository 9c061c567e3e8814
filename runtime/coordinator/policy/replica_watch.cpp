#include "runtime/coordinator/policy/replica_watch.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/core/base/text.hpp"

namespace troupe {

replica_watch::replica_watch(std::vector<replica_seat> crew, instant now) : crew_{std::move(crew)} {
  for (int rank = 0; rank < std::ssize(crew_); ++rank) replicas_.push_back({{.rank = rank}, now});
}

std::optional<instant> replica_watch::on(const replica_beat& beat, bool excused, instant now) {
  if (beat.rank < 0 || beat.rank >= std::ssize(replicas_)) return std::nullopt;
  replicas_[static_cast<std::size_t>(beat.rank)] = {beat, now};
  if (beat.activity == liveness::moving) return now;
  const auto is_idle = [](const replica& each) { return each.latest.activity == liveness::idle; };
  if (!excused && !std::ranges::all_of(replicas_, is_idle)) return std::nullopt;
  return std::ranges::min_element(replicas_, {}, &replica::heard)->heard;
}

std::string replica_watch::named(const std::vector<int>& ranks) const {
  constexpr std::size_t most = 8;
  std::vector<std::string> names;
  for (std::size_t index = 0; index < std::min(most, ranks.size()); ++index) {
    const std::string& node = crew_.at(static_cast<std::size_t>(ranks[index])).node;
    names.push_back(fmt::format("rank {}{}", ranks[index], node == local_node ? "" : " on " + node));
  }
  return joined(names) + (ranks.size() > most ? fmt::format(" and {} more", ranks.size() - most) : "");
}

std::string replica_watch::who_is_behind(instant silent_before) const {
  const auto ranks_where = [this](auto holds) {
    std::vector<int> ranks;
    for (const replica& each : replicas_)
      if (holds(each)) ranks.push_back(each.latest.rank);
    return ranks;
  };
  const std::vector<int> stopped = ranks_where(
      [&](const replica& each) { return each.heard < silent_before || each.latest.activity == liveness::frozen; });
  if (!stopped.empty()) return named(stopped) + (stopped.size() == 1 ? " does" : " do") + " not respond";
  const auto position = [](const replica& each) { return each.latest.position; };
  const std::int64_t least = position(*std::ranges::min_element(replicas_, {}, position));
  const std::vector<int> behind = ranks_where([&](const replica& each) { return position(each) == least; });
  if (behind.size() == replicas_.size()) return "all ranks stand at the same place";
  return named(behind) + (behind.size() == 1 ? " is" : " are") + " behind, and the others are waiting";
}

}  // namespace troupe
