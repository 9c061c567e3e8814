#include "runtime/worker/libtorch/engine/model_state.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <set>

#include "messages/json.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

/// Without what DistributedDataParallel and torch.compile put into a name.
std::string unwrapped_name(const std::string& name) {
  std::vector<std::string> parts = split(name, '.');
  std::erase_if(parts, [](const std::string& part) { return part == "module" || part == "_orig_mod"; });
  return joined(parts, ".");
}

/// A layer may really be called `module`, so a name changes only if the model lacks it and has just one that is alike.
stored_tensors under_own_names(const stored_tensors& from, const std::vector<std::string>& own) {
  const std::set<std::string> known{own.begin(), own.end()};
  std::multimap<std::string, std::string> alike;
  for (const std::string& name : known) alike.emplace(unwrapped_name(name), name);
  return from.renamed([&](const std::string& name) {
    const std::string bare = unwrapped_name(name);
    return known.contains(name) || alike.count(bare) != 1 ? name : alike.find(bare)->second;
  });
}

unmatched_names load_through_hooks(python_task& module, const stored_tensors& from) {
  try {
    return module.load_weights(from.shapes(), from.reader());
  } catch (const job_error& error) {
    throw input_error{from.origin() + ": " + error.what()};
  }
}

}  // namespace

named_tensors weights_of(task& model) {
  named_tensors weights = model.parameters();
  std::ranges::move(model.buffers(), std::back_inserter(weights));
  return weights;
}

model_state state_of(task& model) {
  if (python_task* module = as_python(model)) return module->save();
  model_state state{.tensors = weights_of(model)};
  for (auto& [name, tensor] : state.tensors) name.insert(0, model_prefix);
  if (!model.has_callbacks()) return state;
  std::vector<std::string> frozen;
  for (const auto& [name, tensor] : model.parameters())
    if (!tensor.requires_grad()) frozen.push_back(name);
  state.description = to_text(json{{"frozen", frozen}});
  return state;
}

stored_tensors tensors_in(const checkpoint_reader& checkpoint) {
  stored_tensors tensors{checkpoint.file().string()};
  for (const safetensors_reader* file : checkpoint.files()) tensors.add(*file);
  return tensors;
}

std::string description_in(const checkpoint_reader& checkpoint) {
  const auto found = checkpoint.index().metadata.find(model_state_key);
  return found == checkpoint.index().metadata.end() ? "" : found->second;
}

void restore_model(task& model, const stored_tensors& from, const std::string& description) {
  python_task* module = as_python(model);
  if (module != nullptr && !description.empty()) return module->restore(description, from.reader());
  load_weights(model, from.behind(model_prefix));
  if (description.empty()) return;
  const auto frozen = json::parse(description).at("frozen").get<std::set<std::string>>();
  for (const auto& [name, tensor] : model.parameters()) tensor.set_requires_grad(!frozen.contains(name));
}

void load_weights(task& model, const stored_tensors& from) {
  unmatched_names unmatched;
  if (python_task* module = as_python(model)) {
    unmatched = load_through_hooks(*module, under_own_names(from, module->weight_names()));
  } else {
    const named_tensors weights = weights_of(model);
    const stored_tensors renamed = under_own_names(from, keys_of(weights));
    renamed.fill(weights);
    tensor_shapes rest = renamed.shapes();
    for (const auto& [name, tensor] : weights) rest.erase(name);
    unmatched.left_over = keys_of(rest);
  }
  if (!unmatched.missing.empty()) from.refuse(fmt::format("the model's tensor {} is missing", unmatched.missing[0]));
  if (!unmatched.left_over.empty()) from.refuse(fmt::format("the model has no tensor {}", unmatched.left_over[0]));
}

other_state::other_state(const model_state& now) : description_{now.description} {
  for (const auto& [name, tensor] : now.tensors)
    if (!name.starts_with(model_prefix))
      tensors_[name] = tensor.detach().resolve_conj().clone(at::MemoryFormat::Contiguous).view({-1}).view(at::kByte);
}

std::string other_state::first_changed_tensor(const other_state& earlier) const {
  for (const auto& [name, bytes] : tensors_)
    if (!earlier.tensors_.contains(name) || !bytes.equal(earlier.tensors_.at(name))) return name;
  return {};
}

}  // namespace troupe
