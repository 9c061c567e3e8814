#pragma once

#include "runtime/worker/loops/engine.hpp"
#include "runtime/worker/loops/local_crew.hpp"

namespace troupe {

/// Names the global variables that a module's training has changed. A script says such things itself.
using leak_finder = std::function<std::vector<std::string>(training_model&)>;

struct verification {
  bool exact = false;
  std::string report;
};

/// Trains a few steps straight, and a few more inside a later epoch. Then it makes them again after a rollback, and
/// after restarts at several places. It scores the end at once, and again after another checkpoint. `declared` is the
/// config with all its scorers. Throws `job_error`.
verification verify(const engine_supply& engines, const trial_config& declared, const data_facts& data, int replicas,
                    step_number steps, const leak_finder& find_leaks);

}  // namespace troupe
