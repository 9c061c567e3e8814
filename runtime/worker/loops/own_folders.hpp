#pragma once

#include "runtime/platform/network/own_files.hpp"

namespace troupe {

/// A node's copy of the folders that the user's code writes to in one trial, such as `troupe.job.dir`. The trial's jobs
/// on this node share it, and each keeps it in step with the run directory. Any thread may call this.
class own_folders {
public:
  using asker = std::function<std::unique_ptr<tls_stream>(protocol::greeting)>;

  own_folders(path run_directory, attempt_id attempt, asker ask)
      : run_{std::move(run_directory)}, attempt_{std::move(attempt)}, ask_{std::move(ask)} {}

  /// Takes what has changed there since the last exchange.
  void fetch() const;
  /// Gives what has changed here.
  void send() const;

private:
  /// Each side's stamps of the files, as of when they last had the same content.
  struct agreed_files {
    protocol::own_files here;
    protocol::own_files there;
  };

  void alone(const std::function<void(agreed_files&)>& exchange) const;
  protocol::own_files list_there() const;
  void fetch_file(const std::string& name) const;
  void send_file(const std::string& name) const;

  path run_;
  attempt_id attempt_;
  asker ask_;
};

}  // namespace troupe
