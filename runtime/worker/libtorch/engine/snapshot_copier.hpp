#pragma once

#include <c10/core/Event.h>
#include <troupe/task.hpp>

#include "runtime/core/storage/checkpoint.hpp"

namespace troupe {

/// Copies the trainer's state into its kept buffer. From a GPU the copy runs on a stream of its own, and the
/// caller chooses how much may go on beside it.
class snapshot_copier {
public:
  explicit snapshot_copier(at::Device device) : device_{device} {}

  void copy(const named_tensors& state, snapshot& into);

  /// Has the device, but not the host, finish the copy before whatever is queued next. Call before writing to the
  /// state.
  void hold_writes_back();

  /// Waits for the copy. Where all that comes next would wait anyway, this has the checkpoint's stall count it.
  void finish();

private:
  at::Device device_;
  std::shared_ptr<c10::Event> copied_;
};

}  // namespace troupe
