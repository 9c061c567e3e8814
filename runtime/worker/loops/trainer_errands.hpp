#pragma once

#include <deque>

#include "runtime/worker/loops/scoring_pass.hpp"

namespace troupe {

/// What a script's trainer does besides training: the scorers that run inside it, and the code after its loop.
class trainer_errands {
public:
  trainer_errands(training_model& model, const job_setup& setup, const job_tools& tools, job_vitals& vitals)
      : model_{model}, setup_{setup}, tools_{tools}, vitals_{vitals} {}

  void add(const checkpoint_saved& offer);
  void add(const finish_training& order);

  bool any() const { return !offers_.empty() || (finish_ && !finished_); }
  /// Does the next piece. After scoring, the model goes back to the checkpoint at `own_step`, if it is to train on.
  /// False if there is nothing to do for now.
  bool advance(std::optional<step_number> own_step);
  bool finished() const { return finished_; }
  std::optional<next_phase> take_next_phase() { return std::exchange(next_phase_, std::nullopt); }

private:
  bool score(std::optional<step_number> own_step);
  bool finish();

  training_model& model_;
  const job_setup& setup_;
  const job_tools& tools_;
  job_vitals& vitals_;
  std::deque<checkpoint_saved> offers_;
  std::map<job_id, step_number> last_offered_;
  std::unique_ptr<scoring_model> scorer_;
  std::optional<scoring_pass> pass_;
  std::optional<finish_training> finish_;
  std::optional<next_phase> next_phase_;
  bool finishing_ = false;
  bool finished_ = false;
};

}  // namespace troupe
