#include <csignal>

#include "cli/commands.hpp"
#include "cli/exit_status.hpp"
#include "runtime/coordinator/store/stored_view.hpp"
#include "runtime/views/dashboard/dashboard_server.hpp"

namespace troupe {
namespace {

/// Returns the signal that ends it. That is waited for, so that the view's folder is removed.
int keep_fresh(stored_view& view, const sigset_t& signals) {
  const timespec interval{.tv_sec = 10};
  for (bool has_failed = false;;) {
    if (const int heard = ::sigtimedwait(&signals, nullptr, &interval); heard > 0) return heard;
    try {
      view.refresh(files_for(view_needs::logs_and_decodes));
      has_failed = false;
    } catch (const std::runtime_error& error) {
      if (!std::exchange(has_failed, true)) print_warning(error.what());
    }
  }
}

}  // namespace

int dashboard_command(const std::string& place, int port, bool shared) {
  std::optional<stored_view> view;
  sigset_t signals;
  sigemptyset(&signals);
  if (is_url(place)) {
    view.emplace(place, files_for(view_needs::logs_and_decodes), true);
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals, number);
    ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  }
  dashboard_server server{port, shared};
  server.serve(view ? view->folder() : path{place}, false);
  print_result(server.url() + "\n");
  print_line("Ctrl-C ends the dashboard, and leaves the run alone");
  if (view) return exit_for_signal(keep_fresh(*view, signals));
  while (true) ::pause();
}

}  // namespace troupe
