#include "runtime/worker/libtorch/engine/stored_tensors.hpp"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>
#include <fmt/format.h>

#include <set>

#include "runtime/core/base/errors.hpp"
#include "runtime/worker/libtorch/engine/tensors.hpp"

namespace troupe {

void stored_tensors::add(const std::string& name, entry found) {
  if (!entries_.emplace(name, std::move(found)).second) refuse(fmt::format("it has the tensor {} twice", name));
}

void stored_tensors::add(const safetensors_reader& file) {
  for (const tensor_entry& stored : file.index().tensors)
    add(stored.name, {stored.sizes, [&](const at::Tensor& into) { return read_tensor(file, stored, into); }});
}

void stored_tensors::add(const named_tensors& tensors) {
  for (const auto& named : tensors) {
    const auto read = [tensor = named.second](const at::Tensor& into) {
      const at::NoGradGuard no_grad;
      return (into.defined() ? into : at::empty(tensor.sizes(), tensor.scalar_type())).copy_(tensor);
    };
    add(named.first, {named.second.sizes().vec(), read});
  }
}

stored_tensors stored_tensors::renamed(
    const std::function<std::optional<std::string>(const std::string&)>& rename) const {
  stored_tensors result{origin_};
  for (const auto& [name, found] : entries_)
    if (const std::optional<std::string> other = rename(name)) result.add(*other, found);
  return result;
}

stored_tensors stored_tensors::behind(std::string_view prefix) const {
  return renamed([&](const std::string& name) {
    return name.starts_with(prefix) ? std::optional{name.substr(prefix.size())} : std::nullopt;
  });
}

tensor_shapes stored_tensors::shapes() const {
  tensor_shapes all;
  for (const auto& [name, found] : entries_) all.emplace_hint(all.end(), name, found.sizes);
  return all;
}

tensor_reader stored_tensors::reader() const {
  return [this](const std::string& name, const at::Tensor& into) {
    const auto found = entries_.find(name);
    if (found == entries_.end()) refuse(fmt::format("the model's tensor {} is missing", name));
    if (into.defined() && into.sizes() != at::IntArrayRef{found->second.sizes})
      refuse(fmt::format("tensor {} has the shape {}, and the model's has {}", name, shape_text(found->second.sizes),
                         shape_text(into.sizes().vec())));
    return found->second.read(into);
  };
}

void stored_tensors::fill(const named_tensors& tensors) const {
  const at::NoGradGuard no_grad;
  const tensor_reader read = reader();
  std::set<const void*> loaded;
  for (const auto& [name, tensor] : tensors) {
    const auto found = entries_.find(name);
    if (found == entries_.end()) continue;
    // A buffer may start empty and get its shape when the model first runs, which a rollback to step 0 undoes.
    const shape& sizes = found->second.sizes;
    const bool late_shape = tensor.numel() == 0 || (std::ranges::count(sizes, 0) > 0 && !tensor.requires_grad());
    if (tensor.sizes() != at::IntArrayRef{sizes} && late_shape) tensor.resize_(sizes);
    read(name, tensor);
    loaded.insert(tensor.unsafeGetTensorImpl());
  }
  // Some programs save a tied weight under one of its names only.
  for (const auto& [name, tensor] : tensors)
    if (!loaded.contains(tensor.unsafeGetTensorImpl())) refuse(fmt::format("the model's tensor {} is missing", name));
}

void stored_tensors::refuse(const std::string& what) const {
  throw input_error{origin_, what, "use weights that were saved from this model"};
}

}  // namespace troupe
