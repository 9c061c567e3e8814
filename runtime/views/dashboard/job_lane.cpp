#include "runtime/views/dashboard/job_lane.hpp"

#include <fmt/format.h>

namespace troupe {
namespace {

constexpr std::size_t most_spans = 600;  // A screen can tell no more apart.
constexpr std::size_t most_marks = 600;

}  // namespace

void job_lane::begin(double time, activity kind, std::string text) {
  end(time);
  if (spans_.size() >= most_spans) coarsen();
  spans_.push_back({time, time, kind, std::move(text)});
  open_ = true;
}

void job_lane::end(double time) {
  if (!std::exchange(open_, false)) return;
  span& last = spans_.back();
  last.end = time;
  last.secs.at(static_cast<std::size_t>(last.kind)) = std::max(0.0, time - last.start);
}

void job_lane::note(mark happened) {
  marks_.push_back(std::move(happened));
  if (marks_.size() > most_marks) marks_.pop_front();
}

void job_lane::coarsen() {
  // Any two neighbours that stay apart are longer than this together, so about two thirds of the spans stay at most.
  const double grain = std::max(0.0, spans_.back().end - spans_.front().start) * 5 / most_spans;
  std::vector<span> kept;
  for (span& next : spans_) {
    // A clock that has jumped back and forth could defeat the grain.
    const bool is_full = kept.size() > most_spans * 3 / 4;
    if (kept.empty() || (next.end - kept.back().start > grain && !is_full)) {
      kept.push_back(std::move(next));
      continue;
    }
    span& both = kept.back();
    both.end = next.end;
    both.merged += next.merged;
    std::ranges::transform(both.secs, next.secs, both.secs.begin(), std::plus{});
    both.kind = static_cast<activity>(std::ranges::max_element(both.secs) - both.secs.begin());
  }
  spans_ = std::move(kept);
}

void job_lane::hung_since(double time) {
  begin(spans_.empty() ? time : std::max(time, open_ ? spans_.back().start : spans_.back().end), activity::hung,
        "hung");
}

std::vector<job_lane::drawn_span> job_lane::spans(double now) const {
  std::vector<drawn_span> all;
  for (const span& each : spans_) {
    drawn_span& drawn = all.emplace_back(drawn_span{each.start, each.end, each.kind, each.text});
    if (each.merged == 1 || each.end <= each.start) continue;
    drawn.share = each.secs.at(static_cast<std::size_t>(each.kind)) / (each.end - each.start);
    drawn.text = fmt::format("{} short spans, {} for {:.0f}%", each.merged, name_of(each.kind), 100 * drawn.share);
  }
  if (open_) all.back().end = now;
  return all;
}

}  // namespace troupe
