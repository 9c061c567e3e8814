// A trainer's state in memory, on its way to a checkpoint.
#pragma once

#include <map>

#include "messages/vocabulary.hpp"
#include "runtime/core/storage/safetensors.hpp"

namespace troupe {

inline constexpr std::string_view model_prefix = "model.";
inline constexpr std::string_view optimizer_prefix = "optimizer.";
inline constexpr std::int64_t usual_part_bytes = 1 << 20;

/// Where training stands, apart from what the engine keeps in tensors and metadata.
struct training_position {
  step_number step = 0;
  batch_number next_batch = 0;  // Only the engine knows what it counts.
  double loss_sum = 0;          // Weighted, since the last progress event.
  double loss_weight = 0;
  std::vector<std::string> non_finite_at_start;  // Masks and the like, which the finiteness check leaves alone.
  std::map<std::string, weighted_sum> logged;    // Like the loss.
  std::vector<score> recent_losses;              // What the next steps are compared with, if spikes are watched for.
};

/// Where a shard lies in the tensor that it is a block of.
struct shard_place {
  shape whole;
  shape start;
};
using shard_places = std::map<std::string, shard_place>;

struct tensor_block {
  tensor_index index;
  std::span<char> data;
  std::shared_ptr<void> memory;  // Owns `data`, which for a GPU is pinned.

  std::string_view contents(const tensor_entry& tensor) const {
    return {data.data() + tensor.offset, static_cast<std::size_t>(tensor.bytes)};
  }
};

/// The kept buffer that a replica copies its state into.
struct snapshot {
  training_position position;
  tensor_block own;
  shard_places shards;
  /// Sets of tensors that are likely to stay as they are, and so are not mixed with others in a part.
  std::vector<std::vector<std::string>> frozen;
  /// If not 0, any tensors may go into parts, of at least this size.
  std::int64_t least_part_bytes = 0;
  /// The hashes of the parts of the checkpoint that was last saved or restored, which the run keeps until the next.
  std::vector<std::string> stored;
  std::map<job_id, metric_map> results;  // What the trainer has found for this state by itself.
  /// If set, a copy from a GPU is still under way, and this waits for it.
  std::function<void()> await_copy;
};

/// The first of the model's tensors that is not finite and once was, or else an empty string.
/// At step 0, notes in the snapshot which tensors start out that way.
std::string find_non_finite(snapshot& state);

/// One for each tensor and for each entry of the metadata. Two replicas have the same one only for the same thing.
std::string fingerprint_of(const snapshot& state, const tensor_entry& tensor);
std::string fingerprint_of(const std::pair<const std::string, std::string>& metadata);
std::vector<std::string> fingerprints_of(const snapshot& state);

}  // namespace troupe
