#pragma once

#include <list>

#include "runtime/coordinator/startup/stored_run.hpp"
#include "runtime/coordinator/store/store_mirror.hpp"
#include "runtime/views/outlets/notifier.hpp"
#include "runtime/views/outlets/tracker.hpp"

namespace troupe {

/// A command's store, notices and trackers, each of which follows the journal on a thread of its own.
class run_outlets {
public:
  /// Throws `input_error` for what cannot work, before anything is trained. `store` may be null.
  run_outlets(const run_plan& plan, stored_run* store);

  /// Once the run is open. `opening` is what this command has journalled so far, which is nothing for a finished run.
  void begin(const run_plan& plan, const std::vector<event>& opening);
  void on(const event& fact);

  /// Lets them catch up. Returns the command's exit status, given the one that the run itself has come to.
  int finish(int status, bool is_interrupted);

private:
  int finish_store(int status, bool is_interrupted);

  stored_run* store_;
  std::optional<store_mirror> mirror_;
  std::optional<notifier> notices_;
  std::list<tracker> trackers_;
  std::optional<subscription> mirroring_;
  std::list<subscription> others_;
};

/// Sends a notice of an error that ends a command which nobody is watching, if the command has any to send.
void tell_of_error(const run_request& request, const path& directory, const std::string& text);

}  // namespace troupe
