#pragma once

#include "runtime/worker/loops/scoring_pass.hpp"

namespace troupe {

/// An evaler's or a decoder's work: one result for each checkpoint that it is handed.
class scoring_loop final : public job_work {
public:
  scoring_loop(const start_job& start, job_tools tools, job_vitals& vitals);

  void on(const checkpoint_saved& offer);
  /// A pass that is cut short reports nothing.
  void on(const stop_job& /*order*/) { stopping_ = true; }

  bool advance() override;
  bool finished() const override { return stopping_; }

private:
  job_setup setup_;
  job_tools tools_;
  job_vitals& vitals_;

  std::unique_ptr<scoring_model> model_;
  step_number step_ = 0;  // Of the last offer.
  std::optional<scoring_pass> pass_;
  bool stopping_ = false;
};

}  // namespace troupe
