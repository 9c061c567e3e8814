#include "runtime/worker/libtorch/engine/tensors.hpp"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <ATen/core/grad_mode.h>
#include <fmt/format.h>

#include <set>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/huge_pages.hpp"
#include "runtime/core/storage/exports.hpp"
#include "runtime/core/storage/run_layout.hpp"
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

void load_tensor(const safetensors_reader& file, const tensor_entry& entry, const at::Tensor& tensor) {
  const at::ScalarType stored = scalar_type_of(entry.type);
  if (tensor.is_cpu() && tensor.is_contiguous() && tensor.scalar_type() == stored)
    return file.read(entry, memory_of(tensor));
  const at::Tensor staged = at::empty(entry.sizes, stored);
  file.read(entry, memory_of(staged));
  tensor.copy_(staged);
}

}  // namespace

named_tensors state_of(task& model, std::string_view prefix) {
  named_tensors state = model.parameters();
  std::ranges::move(model.buffers(), std::back_inserter(state));
  for (auto& [name, tensor] : state) name.insert(0, prefix);
  return state;
}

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

void load_tensors(const safetensors_reader& file, const named_tensors& tensors) {
  const at::NoGradGuard no_grad;
  const std::string fix = "use weights that were saved from this model";
  std::set<const void*> loaded;
  for (const auto& [name, tensor] : tensors) {
    const tensor_entry* entry = file.find(name);
    if (entry == nullptr) continue;
    // A buffer may start empty and get its shape when the model first runs, which a rollback to step 0 undoes.
    const bool late_shape = tensor.numel() == 0 || (entry->bytes == 0 && !tensor.requires_grad());
    if (tensor.sizes() != at::IntArrayRef{entry->sizes} && late_shape) tensor.resize_(entry->sizes);
    if (tensor.sizes() != at::IntArrayRef{entry->sizes})
      throw input_error{file.file().string(),
                        fmt::format("tensor {} has the shape {}, and the model's has {}", name,
                                    shape_text(entry->sizes), shape_text(tensor.sizes().vec())),
                        fix};
    load_tensor(file, *entry, tensor);
    loaded.insert(tensor.unsafeGetTensorImpl());
  }
  // Some programs save a tied weight under one of its names only.
  for (const auto& [name, tensor] : tensors)
    if (!loaded.contains(tensor.unsafeGetTensorImpl()))
      throw input_error{file.file().string(), fmt::format("the model's tensor {} is missing", name), fix};
}

void load_model(const safetensors_reader& file, task& model, std::string_view prefix) {
  const named_tensors state = state_of(model, prefix);
  load_tensors(file, state);
  const std::map<std::string, at::Tensor> by_name{state.begin(), state.end()};
  for (const tensor_entry& entry : file.index().tensors)
    if (entry.name.starts_with(prefix) && !by_name.contains(entry.name))
      throw input_error{file.file().string(), fmt::format("the model has no tensor {}", entry.name),
                        "use weights that were saved from this model"};
}

void load_first_weights(const path& file, task& model) {
  try {
    const safetensors_reader weights{real_file_system(),
                                     std::filesystem::is_directory(file) ? file / layout::weights : file};
    const bool is_checkpoint = weights.verify_as(checkpoint_format);
    if (!is_checkpoint) weights.verify_as(exported_weights_format);
    load_model(weights, model, is_checkpoint ? model_prefix : "");
  } catch (const damaged_file& error) {
    throw input_error{
        fmt::format("{}\n  fix: name a whole safetensors file, such as an export's {}", error.what(), layout::weights)};
  }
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
