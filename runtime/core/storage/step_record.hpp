// Sixteen bytes for each of a trial's steps, by which two runs, or a run and a replay, are compared.
#pragma once

#include "messages/replicas.hpp"
#include "runtime/core/base/descriptor.hpp"
#include "runtime/core/base/file_system.hpp"

namespace troupe {

struct step_trace {
  std::uint32_t batch = 0;  // Never 0 for a step that was made.
  float rate = 0;
  double loss = 0;

  static step_trace of(const step_outcome& outcome);
  explicit operator bool() const { return batch != 0; }
};

/// The first that differs explains those after it.
enum class step_part { batch, rate, loss };
constexpr auto names_of(step_part /*tag*/) { return std::array{"batch", "learning_rate", "loss"}; }

std::optional<step_part> differing_part(const step_trace& one, const step_trace& other);

/// A step that is made again takes its own place. Nothing is synced, and nothing fails: a step that is lost only goes
/// uncompared.
class step_record {
public:
  explicit step_record(path folder) : folder_{std::move(folder)} {}

  /// They follow each other.
  void write(const std::vector<step_outcome>& outcomes);
  /// An empty one if there is none.
  step_trace at(step_number step);

private:
  path folder_;
  step_number open_piece_ = -1;
  descriptor file_;
  step_number read_piece_ = -1;
  std::vector<step_trace> read_;
};

}  // namespace troupe
