#include "runtime/report/progress_panel.hpp"

#include <fmt/format.h>
#include <ftxui/dom/elements.hpp>
#include <ftxui/screen/screen.hpp>

#include "runtime/base/text.hpp"
#include "runtime/report/event_lines.hpp"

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
    if (run_.sweep) all.push_back(sweep_row(going.size()));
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

  /// A label in its column, and the rest cut off where the line ends.
  Element labelled(const std::string& label, const Elements& parts) const {
    const int column = std::min(width_ / 3, 18);
    Elements row{words(label) | ftxui::size(ftxui::WIDTH, ftxui::EQUAL, column), ftxui::text(" ")};
    row.insert(row.end(), parts.begin(), parts.end());
    return ftxui::hbox(row) | ftxui::xframe;
  }

  Element best_part(const score& best, const std::string& where) const {
    return ftxui::hbox({words(fmt::format("{:.4g}", best.value)) | tint(Color::Green) | strong(),
                        words(fmt::format(" {}, by {}", where, run_.state.objective.value().name()))});
  }

  Element sweep_row(std::size_t going) const {
    std::optional<std::pair<trial_id, score>> leader;
    for (const auto& [id, trial] : run_.state.trials)
      if (const auto best = trial.best();
          best && (!leader || run_.state.objective.value().gains(best->value, leader->second.value)))
        leader = {id, *best};
    Elements parts{
        words(fmt::format("{} of {} ended", run_.state.trials.size() - going, run_.state.started.value().trials))};
    if (leader)
      parts.insert(parts.end(),
                   {words("; best "), best_part(leader->second, fmt::format("in trial {}", leader->first))});
    return labelled("sweep", parts);
  }

  /// In a narrow window the least important figures go first, and the bar last.
  Element progress_row(trial_id id) const {
    const std::optional<events::progress>& progress = run_.activity.at(id).progress;
    const step_number step = run_.step(id);
    const step_number last =
        std::max<step_number>(1, progress ? progress->last_step : run_.state.trials.at(id).started.value().last_step);
    std::vector<std::string> figures{fmt::format("{}/{}", step, last)};
    if (progress) figures.push_back(fmt::format("loss {:.4g}", progress->loss));
    if (const double speed = run_.activity.at(id).steps_per_sec; speed > 0 && run_.condition(id) == "running")
      figures.insert(figures.end(), {time_span(static_cast<double>(last - step) / speed) + " left",
                                     fmt::format("{:.{}f} steps/s", speed, speed < 10 ? 2 : 0)});
    const std::string label = run_.sweep ? fmt::format("trial {}", id) : "training";
    const int column = width_ >= 80 ? 18 : static_cast<int>(label.size());
    const int bar = std::clamp(width_ - column - 56, std::min(8, width_ / 5), 40);
    while (figures.size() > 1 && std::ssize(joined(figures, "  ")) > width_ - column - bar - 2) figures.pop_back();
    const float done = static_cast<float>(step) / static_cast<float>(last);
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
      Elements parts;
      if (const auto latest = activity.latest.find(job); latest != activity.latest.end())
        parts.push_back(words(fmt::format("{} at {}  ", metrics_text(latest->second.metrics), latest->second.step)));
      if (const std::size_t behind = job == trainer_job ? 0 : trial.owed(job).size(); behind > 0)
        parts.push_back(words(fmt::format("{} behind  ", behind)) | tint(Color::Yellow));
      parts.push_back(words(status) | tint(status.starts_with("waiting") ? Color::Yellow : Color::GrayDark));
      if (status != "training") all.push_back(labelled("  " + job, parts));
    }
    if (const auto best = trial.best())
      all.push_back(labelled("  best", {best_part(*best, fmt::format("at {}", best->step))}));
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
