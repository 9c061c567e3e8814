#include "runtime/views/report/terminal_view.hpp"

#include <unistd.h>

#include "runtime/views/report/progress_panel.hpp"

namespace troupe {

terminal_view::terminal_view(run_overview& run, const std::vector<event>& opening)
    : run_{run}, has_panel_{terminal_at(STDERR_FILENO).has_value()}, lines_{run_.state.sweep, has_panel_} {
  run_.process.live = true;
  for (const event& fact : opening)
    if (const auto line = lines_.line_for(fact)) print_line(*line);
  if (has_panel_) drawer_ = std::jthread{[this](const std::stop_token& stop) { redraw_until(stop); }};
}

terminal_view::~terminal_view() {
  drawer_ = {};
  set_footer("");
  run_.process.live = false;
}

void terminal_view::on(const event& fact) {
  if (const auto line = lines_.line_for(fact)) print_line(*line);

  const std::scoped_lock lock{mutex_};
  run_.apply(fact);
  if (stale_) return;
  stale_ = true;
  changed_.notify_one();
}

void terminal_view::redraw_until(const std::stop_token& stop) {
  constexpr std::chrono::milliseconds frame{200};
  std::unique_lock lock{mutex_};
  while (changed_.wait(lock, stop, [this] { return stale_; }) && !stop.stop_requested()) {
    stale_ = false;
    const std::optional<terminal> screen = terminal_at(STDERR_FILENO);
    set_footer(screen ? progress_panel(run_, *screen) : "");
    changed_.wait_for(lock, stop, frame, [] { return false; });
  }
}

}  // namespace troupe
