#include "runtime/worker/libtorch/engine/state_transfer.hpp"

#include <ATen/ATen.h>

#include "messages/json.hpp"

namespace troupe {
namespace {

/// A dense tensor travels in the order of its memory, and any other in that of its elements.
shape strides_of(const at::Tensor& tensor) {
  return (tensor.is_non_overlapping_and_dense() ? tensor : tensor.contiguous()).strides().vec();
}

std::string first_replicas_text(replica_group& replicas, std::string text) {
  std::int64_t length = std::ssize(text);
  replicas.broadcast({{"", at::from_blob(&length, {1}, at::kLong)}});
  text.resize(static_cast<std::size_t>(length));
  replicas.broadcast({{"", at::from_blob(text.data(), {length}, at::kByte)}});
  return text;
}

}  // namespace

model_state from_first_replica(replica_group& replicas, bool is_first, const model_state& own, at::Device device) {
  json listed = json::array();
  for (const auto& [name, tensor] : own.tensors)
    listed.push_back(
        {name, static_cast<int>(tensor.scalar_type()), tensor.sizes().vec(), strides_of(tensor), tensor.is_cpu()});
  const json outline = json::parse(first_replicas_text(replicas, to_text(json::array({own.description, listed}))));
  if (is_first) {
    replicas.broadcast(own.tensors);
    return own;
  }
  const std::map<std::string, at::Tensor> by_name{own.tensors.begin(), own.tensors.end()};
  model_state first{.description = outline.at(0)};
  for (const json& entry : outline.at(1)) {
    const auto [name, type, sizes, strides, on_cpu] = entry.get<std::tuple<std::string, int, shape, shape, bool>>();
    const auto options = at::dtype(static_cast<at::ScalarType>(type)).device(on_cpu ? at::Device{at::kCPU} : device);
    // Any other tensor may be a view of the data, which must not be written to.
    const auto same = name.starts_with("state.") ? by_name.end() : by_name.find(name);
    const bool fits = same != by_name.end() && same->second.sizes() == at::IntArrayRef{sizes} &&
                      strides_of(same->second) == strides && same->second.dtype() == options.dtype() &&
                      same->second.is_cpu() == on_cpu;
    first.tensors.emplace_back(name, fits ? same->second : at::empty_strided(sizes, strides, options));
  }
  replicas.broadcast(first.tensors);
  return first;
}

}  // namespace troupe
