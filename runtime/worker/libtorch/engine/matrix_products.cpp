#include "runtime/worker/libtorch/engine/matrix_products.hpp"

#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>
#include <dlfcn.h>
#include <dnnl.h>
#include <torch/csrc/autograd/custom_function.h>

namespace troupe {
namespace {

/// LibTorch has a oneDNN of its own inside, and the two share weak symbols. If both were linked, the later one would
/// run the other's set-up, find no kernels, and multiply four times slower. So this one resolves its symbols in itself.
auto* load_sgemm() {
  const std::string name = "libdnnl.so." + std::to_string(DNNL_VERSION_MAJOR);
  void* library = ::dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
  void* function = library == nullptr ? nullptr : ::dlsym(library, "dnnl_sgemm");
  TORCH_CHECK(function != nullptr, "cannot load oneDNN: ", ::dlerror());
  return reinterpret_cast<decltype(&dnnl_sgemm)>(function);
}

/// A matrix as BLAS takes it: by rows, or as the transpose of one that is.
struct blas_operand {
  explicit blas_operand(const at::Tensor& matrix)
      : transposed{!matrix.is_contiguous()}, rows{(transposed ? matrix.t() : matrix).contiguous()} {}

  char form() const { return transposed ? 'T' : 'N'; }

  bool transposed;
  at::Tensor rows;
};

at::Tensor onednn_product(const at::Tensor& left, const at::Tensor& right) {
  TORCH_CHECK(left.size(1) == right.size(0), left.sizes(), " and ", right.sizes(), " cannot be multiplied");
  static auto* const sgemm = load_sgemm();
  const blas_operand first{left};
  const blas_operand second{right};
  at::Tensor result = at::empty({left.size(0), right.size(1)}, left.options());
  const dnnl_status_t status =
      sgemm(first.form(), second.form(), left.size(0), right.size(1), left.size(1), 1,
            first.rows.const_data_ptr<float>(), first.rows.size(1), second.rows.const_data_ptr<float>(),
            second.rows.size(1), 0, result.mutable_data_ptr<float>(), result.size(1));
  TORCH_CHECK(status == dnnl_success, "dnnl_sgemm failed with status ", static_cast<int>(status));
  return result;
}

/// inputs * transposed weight.
struct weighted_sums : torch::autograd::Function<weighted_sums> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& inputs,
                            const at::Tensor& weight) {
    context->save_for_backward({inputs, weight});
    return onednn_product(inputs, weight.t());
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    const torch::autograd::variable_list saved = context->get_saved_variables();
    return {context->needs_input_grad(0) ? onednn_product(gradients[0], saved[1]) : at::Tensor{},
            context->needs_input_grad(1) ? onednn_product(gradients[0].t(), saved[0]) : at::Tensor{}};
  }
};

/// Only the operands decide. If what ran before counted, a restart would change bits.
bool suits_onednn(const at::Tensor& inputs, const at::Tensor& weight) {
  constexpr std::int64_t multiplications_worth_a_call = 1 << 20;
  return inputs.is_cpu() && inputs.scalar_type() == at::kFloat && !at::autocast::is_autocast_enabled(at::kCPU) &&
         inputs.numel() * weight.size(0) >= multiplications_worth_a_call;
}

}  // namespace

bool onednn_is_faster_here() {
#ifdef __x86_64__
  return at::hasMKL() && __builtin_cpu_is("amd") != 0 && __builtin_cpu_supports("avx512f") != 0;
#else
  return false;
#endif
}

at::Tensor onednn_linear(const at::Tensor& inputs, const at::Tensor& weight, const at::Tensor& bias) {
  at::Tensor outputs = weighted_sums::apply(inputs.flatten(0, -2), weight);
  if (bias.defined()) outputs.add_(bias);
  // A view would make the ReLU that follows in place copy its gradient.
  return inputs.dim() == 2 ? outputs : outputs.unflatten(0, inputs.sizes().slice(0, inputs.sizes().size() - 1));
}

at::Tensor fastest_linear(const at::Tensor& inputs, const at::Tensor& weight, const at::Tensor& bias) {
  return onednn_is_faster_here() && suits_onednn(inputs, weight) ? onednn_linear(inputs, weight, bias)
                                                                 : at::linear(inputs, weight, bias);
}

}  // namespace troupe
