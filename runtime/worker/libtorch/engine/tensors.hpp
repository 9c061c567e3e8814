// Between LibTorch's tensors and troupe's files.
#pragma once

#include <troupe/task.hpp>

#include "runtime/core/storage/checkpoint.hpp"

namespace troupe {

/// Sizes the snapshot for `tensors`, reusing its memory, and returns for each a view of its place there.
std::vector<at::Tensor> places_in_snapshot(const named_tensors& tensors, snapshot& into, bool pinned);

/// Fills `into`, which has the entry's shape, or if that is undefined, a new tensor on the CPU.
at::Tensor read_tensor(const safetensors_reader& file, const tensor_entry& entry, const at::Tensor& into);

bool is_finite_on_host(const at::Tensor& tensor);

}  // namespace troupe
