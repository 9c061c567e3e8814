#pragma once

#include "runtime/coordinator/startup/run_choice.hpp"
#include "runtime/coordinator/store/run_fetcher.hpp"
#include "runtime/coordinator/store/store_writer.hpp"

namespace troupe {

/// A command's store, from the check before all else to the claim before its run is opened. All of it throws
/// `input_error`.
class stored_run {
public:
  /// Null if the command names no store.
  static std::unique_ptr<stored_run> of(const run_request& request);
  stored_run(const std::string& url, const python_choice& python, double patience_secs);

  /// Chooses the directory, and fetches the run unless that has all that the store has.
  chosen_directory take_up(const run_request& request);

  /// Whether a finished run in that directory needs nothing sent.
  bool has_all_of(const path& directory) const;

  /// From here on, an earlier command on this run stops. So a command is first checked.
  store_writer& claim(const path& directory);

  /// Fails the calls that are under way.
  void cut_off() { helper_->end(); }
  std::string url() const { return store_.url(); }
  double patience_secs() const { return patience_secs_; }

private:
  std::string fetch_missing(const path& directory);
  std::string fetch_into(const path& directory);

  std::shared_ptr<outlet_helper> helper_;
  fsspec_store store_;
  double patience_secs_;
  std::string token_;
  std::optional<store_commit> found_;
  std::set<std::string> damaged_pieces_;
  std::optional<store_writer> writer_;
};

/// Where a run's files wait until all of them are there.
inline path fetching_folder(const path& directory) { return partial_name(directory / "fetched"); }
/// Moves those into the directory, the journal last.
void install_fetched(file_system& files, const path& directory);
/// Throws `input_error` unless a run may be put there. It removes what a fetch that was killed has left.
void clear_for_fetching(file_system& files, const path& directory);

}  // namespace troupe
