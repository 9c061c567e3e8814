#include "runtime/views/report/event_lines.hpp"

#include <fmt/format.h>

#include "messages/json.hpp"
#include "runtime/core/base/overloaded.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/journal/findings_text.hpp"
#include "runtime/views/report/incidents.hpp"
#include "runtime/views/report/verdict.hpp"

namespace troupe {
namespace {

std::string at_scaled_rate(double scale) {
  return scale == 1 ? "" : fmt::format(", at {:.3g} times the learning rate", scale);
}

constexpr double progress_interval_secs = 2;

std::string indented(const std::string& text) { return joined(split(text, '\n'), "\n    "); }

std::string below(const std::vector<std::string>& lines) {
  return lines.empty() ? "" : indented("\n" + joined(lines, "\n"));
}

std::string with_cause(const std::string& reason, const std::vector<step_findings>& autopsy) {
  const std::string cause = cause_in(autopsy);
  return cause.empty() ? reason : reason + ": " + cause;
}

std::string first_metrics_text(const metric_map& metrics) {
  constexpr std::ptrdiff_t most = 16;
  if (std::ssize(metrics) <= most) return metrics_text(metrics);
  return fmt::format("{}  and {} more", metrics_text({metrics.begin(), std::next(metrics.begin(), most)}),
                     std::ssize(metrics) - most);
}

/// What the user should hear of in any run. Empty for the rest.
std::string notable(const event& fact) {
  return std::visit(
      overloaded{
          [](const events::run_started& e) { return std::string{e.resumed ? "continuing the run" : ""}; },
          [](const events::config_changed& e) {
            if (e.old.text == "null") return fmt::format("config: {} is added", e.key);
            return fmt::format("config: {} changes from {} to {}", e.key, e.old.text,
                               e.new_.text == "null" ? "not set" : e.new_.text);
          },
          [](const events::job_lost& e) {
            const char* gap = e.reason.find('\n') == std::string::npos ? " " : "\n    ";
            return fmt::format("{} failed at step {} ({}):{}{}", e.job, e.step, e.action, gap, indented(e.reason)) +
                   below(stack_lines(e.stacks));
          },
          [](const events::checkpoint_damaged& e) {
            return fmt::format("warning: the checkpoint at step {} is damaged, so an earlier one is used: {}", e.step,
                               e.reason);
          },
          [](const events::rolled_back& e) {
            return fmt::format(
                "rolled back from step {} to {}, because {}; {}going on after batch {}{}", e.from_step, e.to_step,
                with_cause(e.reason, e.autopsy),
                e.good_through ? fmt::format("making the steps up to {} again, and then ", *e.good_through) : "",
                e.next_batch, at_scaled_rate(e.rate_scale));
          },
          [](const events::inputs_changed& e) { return change_text(e); },
          [](const events::queue_waiting& e) { return e.reason; },
          [](const events::slots_taken& e) { return "on " + joined(e.slots); },
          [](const events::forked& e) {
            return fmt::format("forked from step {} of {}{}{}", e.step, e.parent,
                               e.parent_trial == 0 ? "" : fmt::format(", trial {}", e.parent_trial),
                               at_scaled_rate(e.rate_scale));
          },
          [](const events::node_joined& e) {
            return fmt::format("node {} joined with {}", e.node, counted(e.slots, "slot"));
          },
          [](const events::node_lost& e) { return fmt::format("node {} was lost: {}", e.node, e.reason); },
          [](const events::job_warned& e) { return "warning: " + indented(e.text); },
          [](const events::not_exact& e) {
            return fmt::format("not exact from step {}, and training goes on: {}", e.step,
                               indented(e.text + "\nfix: " + e.fix));
          },
          [](const events::kernels_relaxed& e) {
            return "not byte-exact, and training goes on: " + relaxation_text(e);
          },
          [](const events::moved_inline& e) {
            return fmt::format("{} runs inline from now on, since {} ran out of GPU memory", e.job, e.out_of_memory);
          },
          [](const events::phase_began& e) {
            const std::string best =
                e.best ? fmt::format(", whose best was {:.4g} at step {}", e.best->value, e.best->step) : "";
            return fmt::format("the next phase begins: step {} ended the last{}", e.step, best);
          },
          [](const events::script_finished& e) {
            const std::string output{trimmed(e.output)};
            return output.empty() ? "" : "after its loop, the script printed:\n    " + indented(output);
          },
          [](const events::halted& e) {
            return "halted: " + e.reason + (cause_in(e.autopsy).empty() ? "" : below({cause_in(e.autopsy)}));
          },
          [](const events::trial_ended& e) {
            const std::string best = e.best ? fmt::format("; best {:.4g} at step {}", e.best->value, e.best->step) : "";
            const std::string reason = e.outcome == trial_outcome::failed ? ": " + indented(e.reason) : "";
            return fmt::format("{} at step {}{}{}", spoken(name_of(e.outcome)), e.step, best, reason);
          },
          [](const auto&) { return std::string{}; },
      },
      fact.body);
}

}  // namespace

std::string event_lines::routine(const event& fact) {
  const auto result = [](const auto& e) {
    return fmt::format("{} at step {}: {}", e.job, e.step, metrics_text(e.metrics));
  };
  return std::visit(
      overloaded{
          [&](const events::progress& e) {
            if (fact.time - last_progress_at_ < progress_interval_secs && e.step != e.last_step) return std::string{};
            last_progress_at_ = fact.time;
            return fmt::format("step {}{}  epoch {}  loss {:.4g}  {}lr {:.3g}  {:.0f} steps/s", e.step,
                               e.last_step ? fmt::format("/{}", *e.last_step) : "", e.epoch, e.loss,
                               e.metrics.empty() ? "" : first_metrics_text(e.metrics) + "  ", e.learning_rate,
                               e.steps_per_sec);
          },
          [](const events::step_reached& e) { return fmt::format("step {}", e.step); },
          [](const events::job_started& e) {
            return e.job.trains() && e.step > 0 && e.rank == 0 ? fmt::format("trainer goes on from step {}", e.step)
                                                               : "";
          },
          [&](const events::job_status& e) {
            if (!is_waiting(e.state) || waits_told_.contains({e.job, e.text})) return std::string{};
            waits_told_.emplace(e.job, e.text);
            return fmt::format("{} is {}", e.job, e.text);
          },
          [](const events::checkpoint_saved& e) {
            return e.step == 0 ? ""
                               : fmt::format("saved step {}{}", e.step,
                                             e.kind == checkpoint_kind::resume ? " to continue from" : "");
          },
          [](const events::checkpoint_skipped& e) { return fmt::format("{} skips step {}", e.job, e.step); },
          [&](const events::eval_done& e) { return result(e); },
          [&](const events::decode_done& e) { return result(e); },
          [](const events::discarded& e) {
            return fmt::format("no more gains: ending as if training had stopped at step {}", e.after_step);
          },
          [](const events::exported& e) { return fmt::format("exported step {} as {}", e.step, e.name); },
          [](const auto&) { return std::string{}; },
      },
      fact.body);
}

std::optional<std::string> event_lines::line_for(const event& fact) {
  if (!started_at_) started_at_ = fact.time;
  std::string text = notable(fact);
  if (const auto* start = fact.as<events::trial_started>(); start != nullptr && sweep_)
    text = "started with " + params_text(start->params);
  const auto* status = fact.as<events::job_status>();
  const bool tells_all = !sweep_ && (!beside_panel_ || fact.as<events::job_started>() != nullptr);
  if (text.empty() && (tells_all || (status != nullptr && status->state == job_state::waiting_for_node)))
    text = routine(fact);
  if (text.empty()) return std::nullopt;
  const auto seconds = static_cast<std::int64_t>(std::max(0.0, fact.time - *started_at_));
  return fmt::format("[{}:{:02}:{:02}] {}{}", seconds / 3600, seconds / 60 % 60, seconds % 60,
                     sweep_ && fact.trial ? fmt::format("trial {}: ", *fact.trial) : "", text);
}

std::string metrics_text(const metric_map& metrics) {
  std::vector<std::string> parts;
  for (const auto& [name, value] : metrics) parts.push_back(fmt::format("{} {:.4g}", name, value));
  return joined(parts, "  ");
}

std::string params_text(const json_text& params) {
  std::vector<std::string> parts;
  const json values = json::parse(params.text);
  for (const auto& [key, value] : values.items())
    parts.push_back(key + "=" +
                    (value.is_number_float() ? fmt::format("{:.4g}", value.get<double>()) : to_text(value)));
  return joined(parts, " ");
}

}  // namespace troupe
