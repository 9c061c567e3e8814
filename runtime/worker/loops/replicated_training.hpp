#pragma once

#include "runtime/worker/loops/engine.hpp"

namespace troupe {

/// Rank 0's model as one that stands for the whole crew: whatever is done to it is done to the followers' too, and a
/// step is over when all have made it. With no crew, it is `own` itself. `setup` has to outlive it.
std::unique_ptr<training_model> with_followers(std::unique_ptr<training_model> own, const job_setup& setup);

}  // namespace troupe
