#pragma once

#include "runtime/core/storage/snapshot.hpp"

namespace troupe {

using tensor_group = std::vector<const tensor_entry*>;

/// Which of a snapshot's tensors go into which file. It depends on their names and sizes alone, so tensors that have
/// not changed make the same part again, whichever process saves them.
struct part_plan {
  std::vector<tensor_group> parts;
  tensor_group rest;  // For the step's own file, or a follower's last part.
};

/// `tensors` are some or all of the snapshot's.
part_plan plan_parts(const snapshot& state, const tensor_group& tensors);

}  // namespace troupe
