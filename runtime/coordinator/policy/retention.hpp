#pragma once

#include "runtime/core/journal/trial_state.hpp"

namespace troupe {

struct retention_rule {
  std::optional<std::int64_t> keep;  // None: all.
  step_number judged_through = 0;    // Later checkpoints are not judged yet.
  std::set<step_number> needed;      // Leased, or owed to some job or export.
  bool may_continue = true;          // Training may yet go on from these checkpoints.
};

/// The checkpoints that nothing needs any more.
std::vector<step_number> expired_checkpoints(const trial_state& state, const retention_rule& rule);

/// After a rollback to `floor` or later, the trial has to have all that it would have, had it never gone further.
void spare_for_rollback(retention_rule& rule, const trial_state& state, const trial_config& config, step_number floor);

}  // namespace troupe
