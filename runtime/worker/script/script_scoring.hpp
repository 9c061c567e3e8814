#pragma once

#include "runtime/worker/script/script_process.hpp"

namespace troupe {

/// One of a script's evalers or decoders, in a process of its own or in the trainer's.
class script_scoring final : public scoring_model {
public:
  script_scoring(std::shared_ptr<script_process> process, job_id job)
      : process_{std::move(process)}, job_{std::move(job)} {}

  void begin(const checkpoint_reader& checkpoint, writable_file* rows) override;
  bool begin_in_place(step_number step, writable_file* rows) override;
  bool reads_optimizers() const override { return reads_optimizers_; }
  scoring_result advance() override;
  void check_idle() override { process_->check_idle(); }

private:
  void send(const frames::score& order, writable_file* rows);

  std::shared_ptr<script_process> process_;
  job_id job_;
  writable_file* rows_ = nullptr;
  bool reads_optimizers_ = process_->setup().attempt.job.trains();
};

}  // namespace troupe
