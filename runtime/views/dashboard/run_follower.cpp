#include "runtime/views/dashboard/run_follower.hpp"

#include "runtime/core/storage/run_layout.hpp"
#include "runtime/views/many_runs/run_finder.hpp"

namespace troupe {

run_follower::run_follower(path directory, bool in_the_run)
    : directory_{std::move(directory)}, in_the_run_{in_the_run} {}

void run_follower::catch_up() {
  const run_process process =
      in_the_run_ ? run_process{.live = true, .store = store_state::of(directory_)} : run_process::of(directory_);
  const journal_stamp stamp = journal_stamp::of(directory_);
  // With nothing read, another try is cheap, and what was in the way need not have been the journal.
  const bool never_opened = !problem_.empty() && end_.lines == 0 && history_.trials.empty();
  if (!stamp_ || stamp.text() != stamp_->text() || never_opened) {
    read_on(!stamp_ || !stamp.continues(*stamp_) || !problem_.empty());
    stamp_ = stamp;
  }
  history_.overview.process = process;
}

void run_follower::read_on(bool from_the_start) {
  problem_.clear();
  try {
    if (from_the_start) {
      end_ = {};
      history_ = {.overview = {.directory = directory_}};
      if (!holds_run(directory_)) {
        problem_ = "The run is gone. If another starts at this path, it will show here.";
        return;
      }
      history_.overview = run_overview::before_events(directory_);
    }
    // Its job may be waiting still.
    if (!real_file_system().exists(directory_ / layout::journal)) return;
    end_ = read_journal(
        real_file_system(), directory_ / layout::journal, [this](const event& fact) { history_.apply(fact); }, end_);
  } catch (const std::exception& error) {
    history_.overview.damage = problem_ = error.what();
  }
}

std::string run_follower::version() const {
  const run_overview& run = history_.overview;
  const std::string store = run.process.store ? to_text(as_json(*run.process.store)) : "";
  return store + fmt::format("{} {} {} {} {} {}", run.process.job ? run.process.job->text() : "",
                             stamp_ ? stamp_->text() : "", run.process.live, run.process.suspended, run.is_stalled(),
                             problem_);
}

}  // namespace troupe
