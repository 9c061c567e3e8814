#include "runtime/worker/libtorch/engine/tensors.hpp"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <ATen/core/grad_mode.h>
#include <fmt/format.h>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/huge_pages.hpp"
#include "runtime/worker/libtorch/engine/gpu_memory.hpp"

namespace troupe {
namespace {

/// In the order of `element_type`.
constexpr std::array scalar_types{at::kBool,
                                  at::kByte,
                                  at::kChar,
                                  at::kUInt16,
                                  at::kShort,
                                  at::kUInt32,
                                  at::kInt,
                                  at::kUInt64,
                                  at::kLong,
                                  at::kHalf,
                                  at::kBFloat16,
                                  at::kFloat,
                                  at::kDouble,
                                  at::kComplexFloat,
                                  at::kFloat8_e4m3fn,
                                  at::kFloat8_e5m2,
                                  at::kFloat8_e4m3fnuz,
                                  at::kFloat8_e5m2fnuz,
                                  at::kFloat8_e8m0fnu};

at::ScalarType scalar_type_of(element_type type) { return scalar_types.at(static_cast<std::size_t>(type)); }

std::optional<element_type> element_type_of(const at::Tensor& tensor) {
  const auto* found = std::ranges::find(scalar_types, tensor.scalar_type());
  if (found == scalar_types.end() || tensor.layout() != at::kStrided) return std::nullopt;
  return static_cast<element_type>(found - scalar_types.begin());
}

std::span<char> memory_of(const at::Tensor& tensor) { return {static_cast<char*>(tensor.data_ptr()), tensor.nbytes()}; }

}  // namespace

std::vector<at::Tensor> places_in_snapshot(const named_tensors& tensors, snapshot& into, bool pinned) {
  into.own.index.tensors.clear();
  for (const auto& [name, tensor] : tensors) {
    const auto type = element_type_of(tensor);
    if (!type)
      throw input_error{name, "troupe cannot save a " + tensor.toString(),
                        "keep it as a dense tensor of a common type"};
    into.own.index.tensors.push_back({.name = name, .type = *type, .sizes = tensor.sizes().vec()});
  }
  if (const std::int64_t bytes = into.own.index.lay_out(); bytes != std::ssize(into.own.data) || !into.own.memory) {
    into.own.memory.reset();
    const auto memory = std::make_shared<at::Tensor>(pinned ? pinned_bytes(bytes) : at::empty({bytes}, at::kByte));
    into.own.data = memory_of(*memory);
    if (!pinned) prefer_huge_pages(into.own.data);
    into.own.memory = memory;
  }
  const at::Tensor& memory = *static_cast<const at::Tensor*>(into.own.memory.get());
  std::map<std::string, at::Tensor> by_name;
  for (const tensor_entry& entry : into.own.index.tensors)
    by_name[entry.name] =
        memory.narrow(0, entry.offset, entry.bytes).view(scalar_type_of(entry.type)).view(entry.sizes);
  std::vector<at::Tensor> places;
  for (const auto& [name, tensor] : tensors) places.push_back(by_name.at(name));
  return places;
}

at::Tensor read_tensor(const safetensors_reader& file, const tensor_entry& entry, const at::Tensor& into) {
  const at::NoGradGuard no_grad;
  const at::ScalarType stored = scalar_type_of(entry.type);
  const bool direct = into.defined() && into.is_cpu() && into.is_contiguous() && into.scalar_type() == stored &&
                      !into.is_conj() && !into.is_neg();
  const at::Tensor target = direct ? into : at::empty(entry.sizes, stored);
  file.read(entry, memory_of(target));
  // Caches that are keyed on a tensor's version have to see this write.
  if (direct && !into.is_inference()) into.unsafeGetTensorImpl()->bump_version();
  return direct || !into.defined() ? target : into.copy_(target);
}

bool is_finite_on_host(const at::Tensor& tensor) {
  const auto type = element_type_of(tensor);
  if (!type || !tensor.is_non_overlapping_and_dense()) return tensor.isfinite().all().item<bool>();
  // A sum is shared among the threads that have just written the tensor. Only an overflow makes it wrongly infinite.
  constexpr std::int64_t worth_sharing = 1 << 16;
  if (tensor.numel() >= worth_sharing && at::get_num_threads() > 1 && std::isfinite(tensor.sum().abs().item<double>()))
    return true;
  return all_finite(*type, {static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()});
}

}  // namespace troupe
