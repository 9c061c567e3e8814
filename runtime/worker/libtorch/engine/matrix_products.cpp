#include "runtime/worker/libtorch/engine/matrix_products.hpp"

#include <ATen/ATen.h>
#include <ATen/ops/addmm_cpu_dispatch.h>
#include <ATen/ops/mm_cpu_dispatch.h>
#include <torch/library.h>

namespace at::native {
// result = beta * result + alpha * left * right. LibTorch exports this, but does not ship its header.
TORCH_API void mkldnn_matmul(const Tensor& left, const Tensor& right, const Tensor& result, float beta, float alpha);
}  // namespace at::native

namespace troupe {
namespace {

bool mkl_is_slow_here() {
#ifdef __x86_64__
  return at::hasMKL() && at::hasMKLDNN() && __builtin_cpu_is("amd") != 0 && __builtin_cpu_supports("avx512f") != 0;
#else
  return false;
#endif
}

/// LibTorch refuses this function to a oneDNN without AVX-512, and ONEDNN_MAX_CPU_ISA can take that away.
bool onednn_multiplies() {
  try {
    at::native::mkldnn_matmul(at::ones({2, 2}, at::kFloat), at::ones({2, 2}, at::kFloat), at::empty({2, 2}, at::kFloat),
                              0, 1);
    return true;
  } catch (const c10::Error&) {
    return false;
  }
}

bool is_plain_matrix(const at::Tensor& tensor) {
  return tensor.dim() == 2 && tensor.scalar_type() == at::kFloat && tensor.is_non_overlapping_and_dense() &&
         !tensor.is_neg();
}

// oneDNN takes a millisecond to compile a kernel for each new shape, which has to pay off: the product is huge, or its
// sizes are round and so likely to come again. What came before must not count, or a restart would change bits.
bool suits_onednn(const at::Tensor& left, const at::Tensor& right) {
  constexpr double worth_a_call = 0x1p20;
  constexpr double worth_compiling = 0x1p29;
  if (!is_plain_matrix(left) || !is_plain_matrix(right) || left.size(1) != right.size(0)) return false;
  const bool round = left.size(0) % 8 == 0 && left.size(1) % 8 == 0 && right.size(1) % 8 == 0;
  const double multiplications = static_cast<double>(left.numel()) * static_cast<double>(right.size(1));
  return multiplications >= (round ? worth_a_call : worth_compiling) && at::globalContext().userEnabledMkldnn();
}

at::Tensor product(const at::Tensor& left, const at::Tensor& right) {
  if (!suits_onednn(left, right)) return at::cpu::mm(left, right);
  at::Tensor result = at::empty({left.size(0), right.size(1)}, left.options());
  at::native::mkldnn_matmul(left, right, result, 0, 1);
  return result;
}

at::Tensor product_with_bias(const at::Tensor& bias, const at::Tensor& left, const at::Tensor& right,
                             const at::Scalar& beta, const at::Scalar& alpha) {
  const bool is_linear_layer = suits_onednn(left, right) && bias.scalar_type() == at::kFloat && bias.dim() == 1 &&
                               bias.size(0) == right.size(1) && beta.equal(1) && alpha.equal(1);
  return is_linear_layer ? product(left, right).add_(bias) : at::cpu::addmm(bias, left, right, beta, alpha);
}

bool replace_kernels() {
  // LibTorch warns of any kernel that replaces one of its own.
  struct : c10::WarningHandler {
    void process(const c10::Warning& /*warning*/) override {}
  } unheard;
  const c10::WarningUtils::WarningHandlerGuard quiet{&unheard};
  static torch::Library kernels{torch::Library::IMPL, "aten", c10::DispatchKey::CPU, __FILE__, __LINE__};
  kernels.impl("mm", TORCH_FN(product)).impl("addmm", TORCH_FN(product_with_bias));
  return true;
}

}  // namespace

bool use_fastest_matrix_products() {
  static const bool replaced = mkl_is_slow_here() && onednn_multiplies() && replace_kernels();
  return replaced;
}

}  // namespace troupe
