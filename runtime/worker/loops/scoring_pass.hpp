#pragma once

#include "runtime/worker/loops/job_tools.hpp"

namespace troupe {

/// One checkpoint's way to its result, in an evaler, a decoder, or the trainer that one of them runs inside.
class scoring_pass {
public:
  scoring_pass(attempt_id scorer, const checkpoint_ref& checkpoint, scoring_model& model, const job_setup& setup,
               const job_tools& tools, job_vitals& vitals);

  /// Does the next piece, and reports the result after the last. False if there is none for now.
  bool advance();
  bool done() const { return done_; }

private:
  void begin_from_file();

  attempt_id scorer_;
  step_number step_;
  scoring_model& model_;
  const job_setup& setup_;
  const job_tools& tools_;
  job_vitals& vitals_;
  std::unique_ptr<writable_file> rows_;
  bool done_ = false;
};

}  // namespace troupe
