// A checkpoint: tensors `model.NAME` and `optimizer.…`, with the rest of the trainer's state in the metadata.
#pragma once

#include <map>

#include "messages/vocabulary.hpp"
#include "runtime/core/storage/safetensors.hpp"

namespace troupe {

inline constexpr stored_format checkpoint_format{"troupe_checkpoint", 1};
inline constexpr std::string_view model_prefix = "model.";

/// Where training stands, apart from what the engine keeps in tensors and metadata.
struct training_position {
  step_number step = 0;
  batch_number next_batch = 0;  // Only the engine knows what it counts.
  double loss_sum = 0;          // Weighted, since the last progress event.
  double loss_weight = 0;
  std::vector<std::string> non_finite_at_start;  // Masks and the like, which the finiteness check leaves alone.
  std::map<std::string, weighted_sum> logged;    // Like the loss.
};

/// What goes into one file.
struct snapshot_part {
  tensor_index index;
  std::span<char> data;
  std::shared_ptr<void> memory;  // Owns `data`, which for a GPU is pinned.
};

/// The kept buffer that the trainer copies its state into.
struct snapshot {
  training_position position;
  snapshot_part own;                 // The step's own file.
  std::vector<snapshot_part> parts;  // Files named by their hashes, which checkpoints may share.
  /// If set, a copy from a GPU is still under way, and this waits for it.
  std::function<void()> await_copy;
};

/// The first of the model's tensors that is not finite and once was, or else an empty string.
/// At step 0, notes in the snapshot which tensors start out that way.
std::string find_non_finite(snapshot& state);

/// Opens the place for a part with this hash, or with none for the step's own file.
using checkpoint_sink = std::function<std::unique_ptr<writable_file>(const std::optional<std::string>& part)>;

checkpoint_ref write_checkpoint(const checkpoint_sink& open, const snapshot& state);

/// A checkpoint's own file, with its parts, whose checksums have all been verified. Throws `damaged_file`.
class checkpoint_reader : public safetensors_reader {
public:
  checkpoint_reader(file_system& files, const path& folder, const checkpoint_ref& checkpoint);

  const training_position& position() const { return position_; }
  /// The parts, and then the step's own file.
  std::vector<const safetensors_reader*> files() const;

private:
  training_position position_;
  std::vector<safetensors_reader> parts_;
};

}  // namespace troupe
