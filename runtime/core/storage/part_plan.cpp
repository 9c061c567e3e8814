#include "runtime/core/storage/part_plan.hpp"

#include <bit>

namespace troupe {
namespace {

/// Frozen tensors that are smaller than this in all are not worth a file.
constexpr std::int64_t least_frozen_bytes = 64 << 10;
/// The weights make about so many parts at most, which bounds the files, the syncs and the journal's lines.
constexpr std::int64_t weight_parts = 32;

/// From the weights, since an optimizer has no state at step 0. Rounded, so that a buffer that grows moves nothing.
std::int64_t part_bytes(const snapshot& state) {
  std::int64_t weights = 0;
  for (const tensor_entry& tensor : state.own.index.tensors) {
    if (!tensor.name.starts_with(model_prefix)) continue;
    const auto shard = state.shards.find(tensor.name);
    weights += shard == state.shards.end() ? tensor.bytes : bytes_of(tensor.type, shard->second.whole).value();
  }
  const auto share = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(weights / weight_parts)));
  return std::max(state.least_part_bytes > 0 ? state.least_part_bytes : usual_part_bytes, share);
}

/// Neighbours are packed until they fill a part, and a tensor that fills one is alone. Returns what is left over.
std::pair<tensor_group, std::int64_t> pack(const tensor_group& tensors, std::int64_t full, part_plan& plan) {
  tensor_group open;
  std::int64_t bytes = 0;
  for (const tensor_entry* tensor : tensors) {
    if (tensor->bytes >= full) {
      plan.parts.push_back({tensor});
      continue;
    }
    open.push_back(tensor);
    bytes += tensor->bytes;
    if (bytes < full) continue;
    plan.parts.push_back(std::exchange(open, {}));
    bytes = 0;
  }
  return {open, bytes};
}

}  // namespace

part_plan plan_parts(const snapshot& state, const tensor_group& tensors) {
  std::map<std::string_view, std::size_t> frozen_set;
  for (std::size_t set = 0; set < state.frozen.size(); ++set)
    for (const std::string& name : state.frozen[set]) frozen_set.emplace(name, set);
  std::vector<tensor_group> frozen(state.frozen.size());
  tensor_group weights;
  tensor_group others;
  for (const tensor_entry* tensor : tensors) {
    if (const auto set = frozen_set.find(tensor->name); set != frozen_set.end()) {
      frozen[set->second].push_back(tensor);
    } else {
      (tensor->name.starts_with(model_prefix) ? weights : others).push_back(tensor);
    }
  }

  part_plan plan;
  const std::int64_t full = part_bytes(state);
  const auto keep = [&](const tensor_group& left) { plan.rest.insert(plan.rest.end(), left.begin(), left.end()); };
  for (const tensor_group& set : frozen) {
    const auto [left, bytes] = pack(set, full, plan);
    bytes >= least_frozen_bytes ? plan.parts.push_back(left) : keep(left);
  }
  if (state.least_part_bytes > 0) {
    keep(pack(weights, full, plan).first);
    keep(pack(others, full, plan).first);
  } else {
    keep(weights);
    keep(others);
  }
  // Back in the snapshot's order, which is the order of the file.
  std::ranges::sort(plan.rest);
  return plan;
}

}  // namespace troupe
