// The built-in tasks' linear layers. A user's module or plugin always gets LibTorch's own kernels.
#pragma once

#include <ATen/core/Tensor.h>

namespace troupe {

/// On AMD processors MKL uses no AVX-512, and a second thread can make it slower.
bool onednn_is_faster_here();

/// `at::linear` and its gradients by oneDNN's `dnnl_sgemm`, in full float32. For float32 tensors on the CPU.
at::Tensor onednn_linear(const at::Tensor& inputs, const at::Tensor& weight, const at::Tensor& bias = {});

/// `onednn_linear` where that is faster, and `at::linear` otherwise.
at::Tensor fastest_linear(const at::Tensor& inputs, const at::Tensor& weight, const at::Tensor& bias = {});

}  // namespace troupe
