#pragma once

#include <deque>

#include "runtime/worker/loops/job_tools.hpp"

namespace troupe {

/// The work of a script's replica other than rank 0: carry out that one's orders, in turn.
class following_loop final : public job_work {
public:
  using share_sink = std::function<void(const write_share&)>;

  following_loop(const start_job& start, job_tools tools, job_vitals& vitals, std::shared_ptr<snapshot> buffer,
                 share_sink save);

  void on(const replica_order& order);
  void on(const write_share& order);
  void on(const examine_step& order);
  void on(const snapshot_released& /*released*/) { writing_ = false; }
  void on(const result_given& result) { model_->give_result(result); }
  void on(const stop_job& /*order*/) { stopping_ = true; }

  bool advance() override;
  bool finished() const override { return stopping_ && !writing_; }

private:
  void hand_over_snapshot();
  bool obey();
  void begin(const replica_order& order);
  /// Each returns whether the order is carried out.
  bool train(const replica_order& order);
  bool score();
  bool finish();
  void hold();
  void restore_held();
  checkpoint_reader open(step_number step);
  void answer(replica_answer news);

  job_setup setup_;
  job_tools tools_;
  job_vitals& vitals_;
  std::shared_ptr<snapshot> buffer_;
  share_sink save_;
  std::unique_ptr<training_model> model_;
  std::unique_ptr<scoring_model> scorer_;
  discarded_file rows_;  // Only rank 0's count.

  std::deque<replica_order> orders_;
  std::int64_t last_order_ = 0;
  std::int64_t answers_ = 0;
  step_number step_ = 0;  // The last that it has made.
  bool begun_ = false;    // The first of the orders.
  bool waits_for_troupe_ = false;

  std::optional<write_share> share_;
  std::int64_t last_save_ = 0;
  bool writing_ = false;

  std::exception_ptr error_;
  bool spent_ = false;  // Its script has ended or has failed in a step, and the leader knows.
  bool stopping_ = false;
};

}  // namespace troupe
