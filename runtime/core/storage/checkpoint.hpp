// A checkpoint: tensors `model.NAME` and `optimizer.…`, with the rest of the trainer's state in the metadata.
#pragma once

#include <map>

#include "messages/vocabulary.hpp"
#include "runtime/core/storage/safetensors.hpp"

namespace troupe {

inline constexpr stored_format checkpoint_format{"troupe_checkpoint", 1};
inline constexpr std::string_view model_prefix = "model.";

/// All of training that is not a tensor. Randomness and the learning rate follow from `step` and `next_batch`.
struct training_position {
  step_number step = 0;
  batch_number next_batch = 0;
  double loss_sum = 0;  // Weighted, since the last progress event.
  double loss_weight = 0;
  std::vector<std::string> non_finite_at_start;  // Masks and the like, which the finiteness check leaves alone.
};

/// The kept buffer that the trainer copies its state into.
struct snapshot {
  training_position position;
  tensor_index index;
  std::span<char> data;
  std::shared_ptr<void> memory;  // Owns `data`, which for a GPU is pinned.
  /// If set, a copy from a GPU is still under way, and this waits for it.
  std::function<void()> await_copy;
};

/// The first of the model's tensors that is not finite and once was, or else an empty string.
/// At step 0, notes in the snapshot which tensors start out that way.
std::string find_non_finite(snapshot& state);

void write_checkpoint(job_files& files, const path& file, const snapshot& state);

/// A checkpoint whose checksum has been verified. Throws `damaged_file`.
class checkpoint_reader : public safetensors_reader {
public:
  checkpoint_reader(job_files& files, const path& file, step_number expected_step);

  const training_position& position() const { return position_; }

private:
  training_position position_;
};

}  // namespace troupe
