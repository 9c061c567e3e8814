#pragma once

#include "runtime/core/storage/run_layout.hpp"
#include "runtime/worker/loops/engine.hpp"

namespace troupe {

/// The run's files as a job sees them, so that jobs are the same code on the coordinator's machine and on a node.
class job_files {
public:
  virtual ~job_files() = default;

  /// Readies the process for a job: sends its output to the job's log, or fetches what the job reads.
  virtual void prepare_job_files(job_setup& setup) = 0;
  virtual checkpoint_reader open(const job_setup& job, step_number step) = 0;
  /// Opens a file that only the coordinator can publish.
  virtual std::unique_ptr<writable_file> stage(const path& run, const layout::job_output& output) = 0;
  /// Brings the run directory up to date with what the user's code has written, if the report relies on that.
  virtual void before(const job_report& /*report*/) {}
};

inline checkpoint_use use_by(const job_setup& job) {
  return {
      .rank = job.place.rank, .replicas = static_cast<int>(job.crew.size()), .with_optimizers = job.reads_optimizers};
}

class local_files final : public job_files {
public:
  /// Ties the process to the run's directory, and sends its output to the log.
  using entrance = std::function<void(const path& run, const path& log)>;

  local_files(file_system& files, entrance enter) : files_{files}, enter_{std::move(enter)} {}

  void prepare_job_files(job_setup& setup) override {
    enter_(setup.run_directory, setup.run_directory / layout::log(setup.attempt.trial, setup.attempt.job));
  }

  checkpoint_reader open(const job_setup& job, step_number step) override {
    return open_checkpoint(files_, job.run_directory / layout::checkpoints(job.attempt.trial), step, use_by(job));
  }

  std::unique_ptr<writable_file> stage(const path& run, const layout::job_output& output) override {
    return files_.open_for_writing(run / layout::staged(output), 0);
  }

private:
  file_system& files_;
  entrance enter_;
};

}  // namespace troupe
