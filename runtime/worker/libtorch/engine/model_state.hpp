// Saving and restoring a task of any kind.
#pragma once

#include "runtime/core/storage/checkpoint.hpp"
#include "runtime/worker/libtorch/engine/stored_tensors.hpp"

namespace troupe {

/// The checkpoint's metadata entry for `model_state::description`. It is left out if that is empty.
inline constexpr const char* model_state_key = "model_state";

/// Parameters, then buffers.
named_tensors weights_of(task& model);
model_state state_of(task& model);

stored_tensors tensors_in(const checkpoint_reader& checkpoint);
std::string description_in(const checkpoint_reader& checkpoint);

/// Without a description, only the weights are restored.
void restore_model(task& model, const stored_tensors& from, const std::string& description);

/// From `state_dict` names. Throws `input_error` for a tensor that is missing, misshapen or left over.
void load_weights(task& model, const stored_tensors& from);

/// A copy of what a model holds besides its weights, to see later whether that has changed.
class other_state {
public:
  explicit other_state(const model_state& now);

  /// Empty if there is none.
  std::string first_changed_tensor(const other_state& earlier) const;
  bool differs_from(const other_state& earlier) const {
    return description_ != earlier.description_ || !first_changed_tensor(earlier).empty();
  }

private:
  std::string description_;
  std::map<std::string, at::Tensor> tensors_;
};

}  // namespace troupe
