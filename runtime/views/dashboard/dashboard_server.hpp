#pragma once

#include <memory>

#include "runtime/core/base/file_system.hpp"

namespace troupe {

/// Serves one read-only page on loopback, from a thread of its own, and tells it what is added to the journals.
class dashboard_server {
public:
  /// Takes the port; 0 picks a free one. It answers only this process's user, unless it is `shared`: its address then
  /// has a token, with which it answers anyone. Throws `input_error`.
  dashboard_server(int port, bool shared);
  dashboard_server(const dashboard_server&) = delete;
  dashboard_server& operator=(const dashboard_server&) = delete;
  /// Pages that are open get the last events first.
  ~dashboard_server();

  /// For a run, or a folder of runs. `in_the_run` says that this process is the run's coordinator. Throws
  /// `input_error`.
  void serve(const path& directory, bool in_the_run);

  std::string url() const;

private:
  class state;
  std::unique_ptr<state> state_;
};

}  // namespace troupe
