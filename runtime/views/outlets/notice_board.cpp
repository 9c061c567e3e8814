#include "runtime/views/outlets/notice_board.hpp"

#include <cmath>

#include "runtime/core/base/text.hpp"
#include "runtime/views/report/summary.hpp"
#include "runtime/views/report/verdict.hpp"

namespace troupe {
namespace {

constexpr std::size_t most_in_a_notice = 5;

}  // namespace

void notice_board::apply(const event& fact) {
  constexpr std::size_t most_news = 10'000;
  const std::int64_t before = run_.incidents.count();
  run_.apply(fact);
  news item{.seq = fact.seq, .time = fact.time};
  if (run_.incidents.count() > before && run_.incidents.all().contains(run_.incidents.latest())) {
    incident latest = run_.incidents.all().at(run_.incidents.latest());
    latest.occurrences = {latest.occurrences.back()};
    latest.occurrences.front().lost_secs = latest.lost_secs = 0;
    latest.count = 1;
    item.trouble = std::move(latest);
    const bool is_inexact = fact.as<events::not_exact>() != nullptr && !run_.state.is_exact();
    item.is_urgent = (fact.as<events::halted>() != nullptr && !run_.state.sweep) ||
                     (is_inexact && !std::exchange(has_been_inexact_, true));
  }
  if (const auto* end = fact.as<events::run_ended>(); end != nullptr && end->outcome != run_outcome::interrupted) {
    item.ending = ending();
    item.is_urgent = true;
  }
  if (!item.trouble && !item.ending) return;
  news_.push_back(std::move(item));
  if (news_.size() > most_news) news_.pop_front();
}

notice notice_board::ending() const {
  const run_verdict verdict = verdict_of(run_);
  const bool is_bad =
      verdict.word == condition::failed || verdict.word == condition::diverged || verdict.word == condition::not_exact;
  std::string body = summary_text(run_, most_in_a_notice);
  if (is_bad) body += "`troupe dashboard` shows its logs; once the cause is mended, run the same command again\n";
  return {name() + ": " + spoken(name_of(verdict.word)), body + place_, is_bad};
}

std::optional<double> notice_board::due_at(const notice_cursor& cursor, bool is_last) const {
  // A halt is mostly followed by the run's end, and a failure by another.
  constexpr double urgent_wait = 5;
  constexpr double usual_wait = 60;
  constexpr double first_gap = 600;
  constexpr double longest_gap = 4 * 3600;
  const double rested = cursor.sent_at + std::min(longest_gap, std::ldexp(first_gap, std::min(cursor.sent - 1, 10)));
  std::optional<double> due;
  for (const news& item : news_) {
    if (item.seq <= cursor.told_through) continue;
    const double wait = item.is_urgent ? urgent_wait : usual_wait;
    const double own = std::max(item.time + (is_last || item.ending ? 0 : wait), item.is_urgent ? 0 : rested);
    due = std::min(own, due.value_or(own));
  }
  return due;
}

notice notice_board::next(const notice_cursor& cursor) const {
  incident_list untold;
  std::string urgent;
  std::optional<notice> ended;
  for (const news& item : news_) {
    if (item.seq <= cursor.told_through) continue;
    if (item.trouble) untold.add(*item.trouble);
    if (item.trouble && item.is_urgent) urgent = item.trouble->title;
    if (item.ending) ended = item.ending;
  }
  if (ended) {
    // What has happened since is told later.
    const auto last =
        std::ranges::find_if(news_.rbegin(), news_.rend(), [](const news& item) { return item.ending.has_value(); });
    ended->through = last->seq;
    return *ended;
  }
  std::string advice = "training goes on, so nothing has to be done";
  if (run_.state.ended) advice = "it has stopped; unless it is in a batch job, run the same command to continue it";
  for (const auto& [id, trial] : run_.state.trials) {
    if (!run_.state.is_exact() && !trial.inexact.empty())
      advice = "its result is not exact; fix: " + trial.inexact.front().fix;
    if (trial.halt && !run_.state.sweep) advice = "change what the reason names, and run the same command again";
  }
  return {name() + ": " + (urgent.empty() ? counted(untold.count(), "incident") : urgent),
          incidents_text(untold, run_.state.sweep, most_in_a_notice) + advice + "\n" + place_, true, news_.back().seq};
}

}  // namespace troupe
