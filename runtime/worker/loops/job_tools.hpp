#pragma once

#include "runtime/worker/loops/job_files.hpp"
#include "runtime/worker/loops/job_thread.hpp"

namespace troupe {

/// What a job has to work with.
struct job_tools {
  engine& learning;
  job_files& files;
  report_sink report;
  std::shared_ptr<rendezvous> meeting;
  std::function<void()> wake;
  std::shared_ptr<held_slot> held;
};

inline job_setup setup_for(const start_job& start, const job_tools& tools) {
  job_setup setup{start.attempt,       parse_trial_config(start.config),
                  start.run_directory, start.data,
                  start.place,         tools.meeting,
                  tools.wake,          tools.report,
                  start.script,        start.start.careful_through,
                  start.crew};
  // Whatever the job is, the memory is wanted for it.
  setup.held = std::exchange(*tools.held, std::nullopt);
  if (setup.held && !setup.held->lies_ahead_of(start)) setup.held.reset();
  tools.files.prepare_job_files(setup);
  return setup;
}

}  // namespace troupe
