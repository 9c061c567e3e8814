// Between LibTorch's tensors and troupe's files.
#pragma once

#include <troupe/task.hpp>

#include "runtime/core/storage/checkpoint.hpp"

namespace troupe {

/// Parameters, then buffers, as `state_dict` names them, each behind `prefix`.
named_tensors state_of(task& model, std::string_view prefix);

/// Sizes the snapshot for `tensors`, reusing its memory, and returns for each a view of its place there.
std::vector<at::Tensor> places_in_snapshot(const named_tensors& tensors, snapshot& into, bool pinned);

/// Fills each tensor from the entry of its name. Throws `input_error`, naming the tensor, if one is missing or
/// misshapen.
void load_tensors(const safetensors_reader& file, const named_tensors& tensors);

/// The same for a model, whose entries are behind `prefix`, and it also refuses an entry that the model lacks.
void load_model(const safetensors_reader& file, task& model, std::string_view prefix);

/// `task.init_from`: an export's weights, a checkpoint, or any safetensors file with `state_dict` names.
void load_first_weights(const path& file, task& model);

bool is_finite_on_host(const at::Tensor& tensor);

}  // namespace troupe
