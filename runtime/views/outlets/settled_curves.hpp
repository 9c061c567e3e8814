#pragma once

#include "runtime/coordinator/machine/outlet_frames.hpp"
#include "runtime/core/journal/run_state.hpp"

namespace troupe {

/// The last step of a trial that no rollback, early stop or late result can change any more.
step_number settled_through(const trial_state& trial, const trial_config& config, const events::forked* fork);

/// A trial's values, held back until they are settled, since a tracker cannot take one back.
class settled_curves {
public:
  void apply(const event& fact);

  bool empty() const { return waiting_.empty(); }
  /// The first rows up to that step, which stay until they are `sent`.
  std::vector<frames::tracked_row> rows(step_number through, std::size_t most) const;
  void sent(step_number through);

private:
  void add(const job_id& job, step_number step, double time, const metric_map& values);

  std::map<step_number, std::map<job_id, frames::tracked_row>> waiting_;
  std::map<job_id, step_number> sent_;
};

}  // namespace troupe
