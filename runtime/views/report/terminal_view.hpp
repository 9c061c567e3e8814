#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "runtime/views/report/event_lines.hpp"
#include "runtime/views/report/run_overview.hpp"

namespace troupe {

/// On a terminal, a live panel with troubles and endings above it. Anywhere else, a line for each event that matters.
class terminal_view {
public:
  /// `run` already has the `opening` events, and gets those that follow from this view.
  terminal_view(run_overview& run, const std::vector<event>& opening);
  terminal_view(const terminal_view&) = delete;
  terminal_view& operator=(const terminal_view&) = delete;
  ~terminal_view();

  void on(const event& fact);

private:
  void redraw_until(const std::stop_token& stop);

  run_overview& run_;
  bool has_panel_;
  event_lines lines_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool stale_ = false;
  std::jthread drawer_;
};

}  // namespace troupe
