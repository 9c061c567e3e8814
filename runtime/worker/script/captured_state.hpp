#pragma once

#include "runtime/core/storage/snapshot.hpp"
#include "runtime/worker/script/script_frames.hpp"

namespace troupe {

/// Takes all that a `captured` frame says of the snapshot. Throws `job_error` unless the tensors lie as a safetensors
/// file wants them, the shards lie within their tensors, and the exports name only tensors that are there.
void describe_snapshot(const json& frame, snapshot& into);

}  // namespace troupe
