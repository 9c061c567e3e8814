// A checkpoint is written in this order: each replica's parts, and then the step's own file, which lists them.
#pragma once

#include "messages/replicas.hpp"
#include "runtime/core/storage/snapshot.hpp"

namespace troupe {

/// Opens the place for the part with this hash, or with an empty one for the step's own file.
using checkpoint_sink = std::function<std::unique_ptr<writable_file>(const std::string& part)>;

/// Rank 0's parts. Those that are stored already are not written again.
saved_share write_parts(const checkpoint_sink& open, const snapshot& state);

/// All of another replica's snapshot, but for what rank 0 has too. The last part holds its metadata.
saved_share write_follower_parts(const checkpoint_sink& open, const snapshot& state,
                                 const std::vector<std::string>& leader_fingerprints);

/// What `write_parts` left over, with the list of every replica's parts.
checkpoint_ref write_step(const checkpoint_sink& open, const snapshot& state, const std::vector<saved_share>& by_rank);

}  // namespace troupe
