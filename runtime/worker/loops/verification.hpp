#pragma once

#include "runtime/worker/loops/engine.hpp"

namespace troupe {

/// Something that has changed in training, and that no checkpoint holds.
struct leak {
  std::string name;
  bool is_module = false;
};
using leak_finder = std::function<std::vector<leak>(training_model&)>;

struct verification {
  bool exact = false;
  std::string report;
};

/// Trains a few steps straight, then again after a rollback and after a restart. It scores the end at once, and again
/// after another checkpoint. `declared` is the config with all its scorers. Throws `job_error`.
verification verify(engine& learning, const trial_config& declared, const data_facts& data, step_number steps,
                    const leak_finder& find_leaks);

}  // namespace troupe
