#include "runtime/views/report/incidents.hpp"

#include <fmt/format.h>

#include <ctime>
#include <ranges>

#include "runtime/core/base/overloaded.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/journal/findings_text.hpp"
#include "runtime/views/report/verdict.hpp"

namespace troupe {
namespace {

constexpr std::size_t most_incidents = 1000;
constexpr std::size_t most_occurrences = 50;

std::string without_numbers(std::string text) {
  std::erase_if(text, [](unsigned char letter) { return std::isdigit(letter) != 0 || letter == '.'; });
  return text;
}

constexpr std::string_view before_log = "; its log ends:";

bool quotes_log(const std::vector<std::string>& lines) { return lines.front().ends_with(before_log); }

/// What stays the same when a job fails in the same way: not the sizes in an exception's text, nor how far its log had
/// got.
std::string constant_part(const std::string& reason) {
  std::vector<std::string> lines = split(reason, '\n');
  if (lines.size() == 1) return reason;
  lines.back() = without_numbers(lines.back());
  return quotes_log(lines) ? lines.front() + lines.back() : joined(lines, "\n");
}

incident incident_at(const event& fact, std::string title, std::string reason, incident::occurrence first) {
  first.time = fact.time;
  const bool names_a_loss = fact.as<events::rolled_back>() != nullptr;
  std::string pattern = first.action + (names_a_loss ? without_numbers(reason) : reason);
  return {.id = fact.seq,
          .kind = std::string{fact.name()},
          .title = std::move(title),
          .trial = fact.trial,
          .reason = std::move(reason),
          .pattern = std::move(pattern),
          .occurrences = {std::move(first)}};
}

incident of_trainer(incident found, const std::vector<step_findings>& autopsy = {}) {
  found.job = trainer_job;
  found.autopsy = autopsy;
  found.pattern += cause_in(autopsy);
  return found;
}

std::string heading_of(const incident& one, bool sweep) {
  const incident::occurrence& first = one.occurrences.front();
  const incident::occurrence& last = one.occurrences.back();
  std::string text = sweep && one.trial ? fmt::format("trial {}: {}", *one.trial, one.title) : one.title;
  if (first.step) text += fmt::format(" at step {}", *first.step);
  if (one.count > 1) {
    text += fmt::format(", and {} until {}", counted(one.count - 1, "more time"), clock_time(last.time));
    if (last.step) text += fmt::format(" at step {}", *last.step);
  }
  return text;
}

}  // namespace

std::string action_of(const events::rolled_back& rollback) {
  if (!rollback.good_through)
    return fmt::format(
        "went back to step {}, and skipped the batches since{}", rollback.to_step,
        rollback.widens ? "; this counts as one rollback with the one before, which was not enough" : "");
  return fmt::format("went back to step {}, made the good steps again, and left out the bad {}", rollback.to_step,
                     rollback.from_step - *rollback.good_through == 1 ? "batch" : "batches");
}

std::string change_text(const events::inputs_changed& change) {
  constexpr std::size_t longest_list = 200;
  return fmt::format(
      "{} changed after {}", abridged(joined(change.files), longest_list),
      change.step ? fmt::format("step {}", *change.step) : counted(change.trials_started, "trial") + " had started");
}

std::optional<incident> incident_in(const event& fact) {
  using found = std::optional<incident>;
  return std::visit(
      overloaded{
          [&](const events::job_lost& e) -> found {
            const std::string action = e.fate == job_fate::restarted ? "restarted it" : e.action;
            incident lost = incident_at(fact, e.job.text() + " failed", e.reason,
                                        {.step = e.step, .action = action, .log_bytes = e.log_bytes});
            lost.job = e.job;
            lost.stacks = e.stacks;
            lost.pattern = std::string{name_of(e.fate)} + constant_part(e.reason) + cause_in(e.stacks);
            return lost;
          },
          [&](const events::rolled_back& e) -> found {
            return of_trainer(incident_at(fact, "rolled back", e.reason,
                                          {.step = e.from_step, .action = action_of(e), .log_bytes = e.log_bytes}),
                              e.autopsy);
          },
          [&](const events::halted& e) -> found {
            return of_trainer(incident_at(fact, "halted", e.reason,
                                          {.step = e.step, .action = "stopped training", .log_bytes = e.log_bytes}),
                              e.autopsy);
          },
          [&](const events::not_exact& e) -> found {
            incident lost = incident_at(fact, "not exact", e.text, {.step = e.step, .action = "trained on"});
            lost.job = e.job;
            return lost;
          },
          [&](const events::kernels_relaxed& e) -> found {
            return of_trainer(incident_at(fact, "not byte-exact", relaxation_text(e),
                                          {.step = e.step, .action = "went on with PyTorch's usual kernel for it"}));
          },
          [&](const events::moved_inline& e) -> found {
            incident moved =
                incident_at(fact, e.job.text() + " moved inline", e.out_of_memory.text() + " ran out of GPU memory",
                            {.action = "scored in the trainer's process from then on"});
            moved.job = e.job;
            return moved;
          },
          [&](const events::checkpoint_damaged& e) -> found {
            return incident_at(fact, "damaged checkpoint", e.reason,
                               {.step = e.step, .action = "turned to an earlier checkpoint"});
          },
          [&](const events::inputs_changed& e) -> found {
            return incident_at(fact, "inputs changed", change_text(e),
                               {.step = e.step, .action = "went on with the changes, as --accept-changes asked"});
          },
          [&](const events::node_lost& e) -> found {
            return incident_at(fact, "node lost", fmt::format("node {} was lost: {}", e.node, e.reason),
                               {.action = "its jobs start again wherever there is room"});
          },
          [&](const events::run_ended& e) -> found {
            if (e.aborted) return incident_at(fact, "the disk failed", e.reason, {.action = "ended the command"});
            if (e.outcome != run_outcome::interrupted) return std::nullopt;
            return incident_at(fact, "interrupted", "a signal or `troupe stop` asked the run to stop",
                               {.action = "saved and stopped", .log_bytes = e.log_bytes});
          },
          [](const auto&) -> found { return std::nullopt; },
      },
      fact.body);
}

incident coordinator_killed(const event& next_start, double last_time) {
  incident killed = incident_at(next_start, "killed", "the coordinator was killed, or its machine went down",
                                {.action = "the next `troupe run` went on from what was saved"});
  killed.occurrences.front().time = last_time;
  if (const auto* start = next_start.as<events::run_started>()) killed.occurrences.front().log_bytes = start->log_bytes;
  return killed;
}

std::int64_t incident_list::add(incident found) {
  ++count_;
  const auto [known, is_new] = ids_.try_emplace(likeness_of(found), found.id);
  const std::int64_t id = latest_ = known->second;
  if (!is_new) {
    incident& earlier = incidents_.at(id);
    ++earlier.count;
    if (earlier.occurrences.size() == most_occurrences) earlier.occurrences.erase(earlier.occurrences.begin() + 1);
    earlier.occurrences.push_back(std::move(found.occurrences.front()));
    return id;
  }
  incidents_.emplace(id, std::move(found));
  if (incidents_.size() > most_incidents) {
    forgotten_ += incidents_.begin()->second.count;
    ids_.erase(likeness_of(incidents_.begin()->second));
    incidents_.erase(incidents_.begin());
  }
  return id;
}

void incident_list::charge(std::int64_t id, double lost_secs) {
  const auto found = incidents_.find(id);
  if (found == incidents_.end()) return;
  found->second.lost_secs += lost_secs;
  found->second.occurrences.back().lost_secs += lost_secs;
}

std::string gist_of(const std::string& reason) {
  constexpr std::size_t longest = 300;
  const std::vector<std::string> lines = split(reason, '\n');
  const auto frame = std::find_if(lines.rbegin(), lines.rend(), [](auto& line) { return line.starts_with("  File "); });
  const auto is_message = [](const std::string& line) { return !line.empty() && line.front() != ' '; };
  // After a crash, what comes first says more than any traceback that the log ends with.
  const bool is_traceback =
      reason.find("Traceback (most recent call last):") != std::string::npos && !quotes_log(lines);
  const auto message = std::find_if(is_traceback ? frame.base() : lines.begin(), lines.end(), is_message);
  if (message == lines.end()) return joined(split(abridged(reason, longest), '\n'), " ");
  std::string gist = *message;
  if (gist.ends_with(':') && message + 1 != lines.end()) gist += " " + std::string{trimmed(lines.back())};
  return joined(split(abridged(gist, longest), '\n'), " ");
}

std::string without_log(const std::string& reason) {
  const std::vector<std::string> lines = split(reason, '\n');
  return quotes_log(lines) ? lines.front().substr(0, lines.front().size() - before_log.size()) : reason;
}

std::string incident::gist() const {
  if (const std::string place = cause_in(stacks); !place.empty())
    return gist_of(without_log(reason)) + ", with " + place;
  const std::string cause = kind == type_name<events::halted>() ? "" : cause_in(autopsy);
  return gist_of(reason) + (cause.empty() ? "" : ": " + cause);
}

std::vector<std::string> incident::findings() const {
  if (!stacks.empty()) return stack_lines(stacks);
  std::vector<std::string> lines = autopsy_lines(autopsy, occurrences.front().step.value_or(0));
  // A halt's reason ends in advice, which the cause cannot follow.
  if (const std::string cause = cause_in(autopsy); kind == type_name<events::halted>() && !cause.empty())
    lines.insert(lines.begin(), cause);
  return lines;
}

incident_row row_of(const incident& one) {
  const incident::occurrence& first = one.occurrences.front();
  incident_row row{first.time,   one.kind,      one.trial, one.job, first.step, one.reason,
                   first.action, one.lost_secs, one.count, {},      one.gist(), one.findings()};
  for (const incident::occurrence& each : one.occurrences)
    row.occurrences.push_back({each.time, each.step, each.action, each.lost_secs});
  return row;
}

std::string incidents_text(const incident_list& incidents, bool sweep, std::size_t most) {
  if (incidents.count() == 0) return "";
  std::string text = counted(incidents.count(), "incident") + ":\n";
  std::int64_t left_out = incidents.forgotten();
  std::size_t remaining = incidents.all().size();
  std::string listed;
  for (const incident& one : incidents.all() | std::views::values) {
    if (remaining-- > most) {
      left_out += one.count;
      continue;
    }
    const std::string cost =
        one.lost_secs >= 0.05 ? fmt::format("; {} of training lost", time_span(one.lost_secs)) : "";
    std::string told = one.gist();
    for (const std::string& line : one.findings()) told += "\n        " + gist_of(line);
    listed += fmt::format("  {}  {}\n      {}\n      {}{}\n", clock_time(one.occurrences.front().time),
                          heading_of(one, sweep), told, one.occurrences.back().action, cost);
  }
  if (left_out > 0) text += fmt::format("  ... {} earlier, and then\n", left_out);
  return text + listed;
}

std::string clock_time(double unix_secs) {
  constexpr double year_9999 = 2.5e11;
  const auto whole = static_cast<std::time_t>(std::clamp(unix_secs, 0.0, year_9999));
  std::tm local{};
  ::localtime_r(&whole, &local);
  return fmt::format("{}-{:02}-{:02} {:02}:{:02}:{:02} {}", local.tm_year + 1900, local.tm_mon + 1, local.tm_mday,
                     local.tm_hour, local.tm_min, local.tm_sec, local.tm_zone);
}

}  // namespace troupe
