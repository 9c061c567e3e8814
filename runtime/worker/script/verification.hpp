#pragma once

#include "runtime/worker/script/script_engine.hpp"

namespace troupe {

struct verification {
  bool exact = false;
  std::string report;
};

/// Trains a few steps straight, then again after a rollback and after a restart, and scores the end in the trainer and
/// in processes of their own. `declared` is the config with the script's scorers. Throws `job_error`.
verification verify_script(script_engine& engine, const trial_config& declared, step_number steps,
                           const report_sink& report);

}  // namespace troupe
