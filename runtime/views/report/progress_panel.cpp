#include "runtime/views/report/progress_panel.hpp"

#include <fmt/format.h>
#include <ftxui/dom/elements.hpp>
#include <ftxui/screen/screen.hpp>
#include <ftxui/screen/string.hpp>

#include "runtime/core/base/text.hpp"
#include "runtime/views/report/event_lines.hpp"

namespace troupe {
namespace {

using ftxui::Color;
using ftxui::Element;
using ftxui::Elements;

class panel {
public:
  panel(const run_overview& run, const terminal& screen)
      : run_{run}, screen_{screen}, width_{std::clamp(screen.columns - 1, 1, 120)} {}

  Elements rows() const {
    std::vector<trial_id> going;
    for (const auto& [id, trial] : run_.state.trials)
      if (!trial.ended && trial.started) going.push_back(id);
    if (going.empty()) return {};
    Elements all{ftxui::separatorLight() | tint(Color::GrayDark)};
    if (run_.state.sweep) all.push_back(sweep_row(going.size()));
    const auto room = static_cast<std::size_t>(std::max(screen_.rows - 3, 2));
    std::size_t lines_with_jobs = all.size();
    for (const trial_id id : going) lines_with_jobs += 1 + run_.state.trials.at(id).jobs.size();
    for (const trial_id id : going) {
      all.push_back(progress_row(id));
      if (lines_with_jobs <= room) add_job_rows(id, all);
    }
    if (all.size() > room) {
      const std::size_t hidden = all.size() - room + 1;
      all.resize(room - 1);
      all.push_back(words(fmt::format("and {} more", hidden)));
    }
    return all;
  }

  int width() const { return width_; }

private:
  ftxui::Decorator tint(Color colour) const {
    return screen_.colours ? ftxui::color(colour) : ftxui::Decorator{ftxui::nothing};
  }
  ftxui::Decorator strong() const { return screen_.colours ? ftxui::bold : ftxui::nothing; }

  static Element words(const std::string& text) { return ftxui::text(joined(split(printable(text), '\n'), " ")); }

  struct phrase {
    std::string text;
    ftxui::Decorator style = ftxui::nothing;
  };

  /// A label in its column, and as many phrases as fit whole: a number that is cut short would mislead.
  Element labelled(const std::string& label, const std::vector<phrase>& phrases) const {
    const int column = std::min(width_ / 3, 18);
    Elements row{words(label) | ftxui::size(ftxui::WIDTH, ftxui::EQUAL, column), ftxui::text(" ")};
    int room = width_ - column - 1;
    for (const phrase& next : phrases) {
      const int needed = ftxui::string_width(printable(next.text));
      if (needed > room) continue;
      row.insert(row.end(), {words(next.text) | next.style, ftxui::text("  ")});
      room -= needed + 2;
    }
    return ftxui::hbox(row) | ftxui::xframe;
  }

  std::vector<phrase> best_phrases(const score& best, const std::string& where) const {
    return {{fmt::format("{:.4g}", best.value), tint(Color::Green) | strong()},
            {where},
            {"by " + run_.state.last_objective().value().name()}};
  }

  Element sweep_row(std::size_t going) const {
    std::optional<std::pair<trial_id, score>> leader;
    const trial_id first = run_.leader().value();
    if (const auto best = run_.state.trials.at(first).best()) leader = {first, *best};
    std::vector<phrase> phrases;
    if (const std::vector<trial_group> groups = run_.groups(); !groups.empty() && groups.front().spread) {
      const trial_group& first = groups.front();
      phrases =
          best_phrases({0, first.mean.value()}, fmt::format("± {:.2g} over {} seeds", *first.spread, first.counted));
    } else if (leader)
      phrases = best_phrases(leader->second, fmt::format("in trial {}", leader->first));
    return labelled(fmt::format("{}/{} ended", run_.state.trials.size() - going, run_.state.started.value().trials),
                    phrases);
  }

  /// In a narrow window the least important figures go first, and the bar last.
  Element progress_row(trial_id id) const {
    const std::optional<events::progress>& progress = run_.activity.at(id).progress;
    const step_number step = run_.step(id);
    const std::optional<step_number> last = run_.last_step(id);
    std::vector<std::string> figures{last ? fmt::format("{}/{}", step, *last) : fmt::format("step {}", step)};
    if (progress) figures.push_back(fmt::format("loss {:.4g}", progress->loss));
    if (const double speed = run_.activity.at(id).steps_per_sec;
        speed > 0 && run_.trial_condition(id) == condition::running) {
      if (last) figures.push_back(time_span(static_cast<double>(*last - step) / speed) + " left");
      figures.push_back(fmt::format("{:.{}f} steps/s", speed, speed < 10 ? 2 : 0));
    }
    if (progress)
      for (const auto& metric : progress->metrics) figures.push_back(metrics_text({metric}));
    const std::string label = run_.state.sweep ? fmt::format("trial {}", id) : "training";
    const int column = width_ >= 80 ? 18 : static_cast<int>(label.size());
    const int bar = std::clamp(width_ - column - 56, std::min(8, width_ / 5), 40);
    while (figures.size() > 1 && std::ssize(joined(figures, "  ")) > width_ - column - bar - 2) figures.pop_back();
    const float done = last > 0 ? static_cast<float>(step) / static_cast<float>(*last) : 0;
    return ftxui::hbox({words(label) | strong() | ftxui::size(ftxui::WIDTH, ftxui::EQUAL, column + 1),
                        ftxui::dbox({ftxui::separatorCharacter("·") | tint(Color::GrayDark), bar_over(done, bar)}) |
                            ftxui::size(ftxui::WIDTH, ftxui::EQUAL, bar),
                        words(" " + joined(figures, "  "))}) |
           ftxui::xframe;
  }

  Element bar_over(float done, int length) const {
    const int filled = static_cast<int>(std::lround(std::min(done, 1.0F) * static_cast<float>(length)));
    return ftxui::hbox(
        {ftxui::separatorCharacter("━") | tint(Color::Cyan) | ftxui::size(ftxui::WIDTH, ftxui::EQUAL, filled),
         ftxui::filler()});
  }

  void add_job_rows(trial_id id, Elements& all) const {
    const trial_state& trial = run_.state.trials.at(id);
    const trial_activity& activity = run_.activity.at(id);
    for (const auto& [job, status] : activity.statuses) {
      std::vector<phrase> phrases;
      if (const auto latest = activity.latest.find(job); latest != activity.latest.end()) {
        for (const auto& metric : latest->second.metrics) phrases.push_back({metrics_text({metric})});
        phrases.push_back({fmt::format("at {}", latest->second.step)});
      }
      if (const std::size_t behind = job.trains() ? 0 : trial.owed(job).size(); behind > 0)
        phrases.push_back({fmt::format("{} behind", behind), tint(Color::Yellow)});
      // Up to its comma, a status still says what it has to.
      const std::string shown = width_ < 100 ? status.text.substr(0, status.text.find(',')) : status.text;
      phrases.push_back({shown, tint(status.state && is_waiting(*status.state) ? Color::Yellow : Color::GrayDark)});
      if (status.state != job_state::training) all.push_back(labelled("  " + job.text(), phrases));
    }
    if (const auto best = trial.best())
      all.push_back(labelled("  best", best_phrases(*best, fmt::format("at {}", best->step))));
  }

  const run_overview& run_;
  terminal screen_;
  int width_;  // Without the last column, in which some terminals wrap.
};

}  // namespace

std::string progress_panel(const run_overview& run, const terminal& screen) {
  const panel content{run, screen};
  std::string text;
  for (const Element& row : content.rows()) {
    ftxui::Screen line{content.width(), 1};
    ftxui::Render(line, row);
    // Without its padding, a line does not wrap when the window is made a little narrower.
    const std::string drawn = line.ToString();
    text += drawn.substr(0, drawn.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

}  // namespace troupe
