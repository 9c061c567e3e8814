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
  setup.strict_kernels = start.start.strict_kernels;
  // Whatever the job is, the memory is wanted for it.
  setup.held = std::exchange(*tools.held, std::nullopt);
  if (setup.held && !setup.held->lies_ahead_of(start)) setup.held.reset();
  tools.learning.agree_on_held(setup);
  tools.files.prepare_job_files(setup);
  return setup;
}

/// Another thread may call it, while the job does nothing.
inline checkpoint_opener opener_for(const job_setup& setup, const job_tools& tools) {
  return [setup, &files = tools.files](step_number step) { return files.open(setup, step); };
}

/// A trainer's model, at the start of the phase that its checkpoint is in. Each replica gets there by itself.
struct started_model {
  std::unique_ptr<training_model> model;
  std::optional<next_phase> phase;
};

inline started_model start_model(const training_start& start, const job_setup& setup, const job_tools& tools,
                                 job_vitals& vitals) {
  started_model started{call_task([&] { return tools.learning.make_training_model(setup, !start.checkpoint); })};
  for (const finish_training& end : start.phases) {
    // The step is what names a checkpoint that turns out to be damaged.
    const auto open = [&](step_number step) { return tools.files.open(setup, vitals.step = step); };
    const std::optional<checkpoint_reader> best = end.best ? std::optional{open(end.best->step)} : std::nullopt;
    const checkpoint_reader last = open(end.last.step);
    const bool is_behind = end.last.step < start.checkpoint.value().step || setup.held;
    started.phase = call_task([&] { return started.model->pass_phase(end, last, best ? &*best : nullptr, is_behind); });
  }
  return started;
}

}  // namespace troupe
