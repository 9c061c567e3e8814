#pragma once

#include "runtime/worker/libtorch/rules/step_planner.hpp"

namespace troupe::testing {

/// What a scripted model does. Its "weights" are a hash of every batch and rate that it has been trained on, so two
/// runs end with the same bytes only if they took the same path.
struct script {
  struct examination {
    const job_setup& setup;
    step_number step;
    std::uint64_t weights;
  };

  std::int64_t rows = 100;
  std::string fingerprint = "data";
  std::string code;
  std::string platform;
  /// Outcomes are kept back until they are waited for, as on a GPU.
  bool lags = false;
  /// Each tensor is a part: one never changes, one seldom does, and the others do in each step.
  bool in_parts = false;

  /// With kind = "script": the data ends after so many batches, which inspection does not tell.
  batch_number batches = 30;
  bool foresees_end = true;
  std::optional<int> hangs_on;             // The replica that hangs in its first step.
  std::optional<step_number> holds_every;  // So many steps lie between the copies that its worker holds.
  /// Whether its process dies at this step, and leaves its worker alive.
  std::function<bool(step_number)> dies = [](step_number) { return false; };
  std::optional<batch_number> epoch_batches;  // If set, it asks for a checkpoint after each so many.

  /// If set, each replica makes an autopsy of a bad step. One that gives none never ends.
  std::function<std::optional<step_findings>(const examine_step&, int rank)> autopsy;

  /// These may throw, as a user's task may.
  std::function<double(const step_plan&, const job_setup&)> loss = [](const step_plan&, const job_setup&) {
    return 0.1;
  };
  std::function<metric_map(const examination&)> metrics = [](const examination& seen) {
    return metric_map{{"loss", 1.0 / static_cast<double>(seen.step)}};
  };
  /// Whether this step leaves a weight infinite, without any sign in the loss.
  std::function<bool(const step_plan&)> poisons = [](const step_plan&) { return false; };
};

std::unique_ptr<engine> make_scripted_engine(const script& lines, engine_kind kind);

}  // namespace troupe::testing
