#pragma once

#include "runtime/jobs/engine.hpp"
#include "runtime/jobs/job_thread.hpp"

namespace troupe {

/// What a job has to work with.
struct job_tools {
  engine& learning;
  file_system& files;
  report_sink report;
};

inline job_setup setup_for(const start_job& start) {
  return {start.attempt, parse_trial_config(start.config), start.run_directory, start.data};
}

}  // namespace troupe
