#pragma once

#include "runtime/worker/loops/job_tools.hpp"

namespace troupe {

/// An evaler's or a decoder's work: one pass over its data for each checkpoint, a batch at a time.
class scoring_loop final : public job_work {
public:
  scoring_loop(const start_job& start, job_tools tools, job_vitals& vitals);

  void on(const checkpoint_saved& offer);
  /// A pass that is cut short reports nothing.
  void on(const stop_job& /*order*/) { stopping_ = true; }

  bool advance() override;
  bool finished() const override { return stopping_; }

private:
  struct pass {
    step_number step = 0;
    std::int64_t epoch = 0;
    std::int64_t rows_done = 0;
    std::map<std::string, weighted_sum> metrics;
    std::unique_ptr<writable_file> predictions;
  };

  void examine_batch(pass& current);
  void finish(pass& current);

  job_setup setup_;
  job_tools tools_;
  job_vitals& vitals_;
  scorer_config config_;
  std::unique_ptr<examiner> examiner_;
  std::int64_t rows_;
  std::optional<pass> pass_;
  step_number last_offered_ = 0;
  bool stopping_ = false;
};

}  // namespace troupe
