#include "runtime/core/storage/snapshot.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "runtime/core/base/checksum.hpp"

namespace troupe {

std::string find_non_finite(snapshot& state) {
  std::vector<std::string>& noted = state.position.non_finite_at_start;
  const std::set<std::string> exempt{noted.begin(), noted.end()};
  for (const tensor_entry& tensor : state.own.index.tensors) {
    if (!tensor.name.starts_with(model_prefix) || exempt.contains(tensor.name)) continue;
    if (all_finite(tensor.type, state.own.contents(tensor))) continue;
    if (state.position.step > 0) return tensor.name.substr(model_prefix.size());
    noted.push_back(tensor.name);
  }
  return {};
}

std::string fingerprint_of(const snapshot& state, const tensor_entry& tensor) {
  const auto shard = state.shards.find(tensor.name);
  checksum sum;
  sum.add(fmt::format("{} {} {} {} {};", tensor.name.size(), tensor.name, name_of(tensor.type), tensor.sizes,
                      shard == state.shards.end() ? shape{} : shard->second.start));
  sum.add(state.own.contents(tensor));
  return sum.hex();
}

std::string fingerprint_of(const std::pair<const std::string, std::string>& metadata) {
  checksum sum;
  sum.add(metadata.first + "=");
  sum.add(metadata.second);
  return sum.hex();
}

std::vector<std::string> fingerprints_of(const snapshot& state) {
  std::vector<std::string> all;
  all.reserve(state.own.index.tensors.size() + state.own.index.metadata.size());
  for (const tensor_entry& tensor : state.own.index.tensors) all.push_back(fingerprint_of(state, tensor));
  for (const auto& entry : state.own.index.metadata) all.push_back(fingerprint_of(entry));
  return all;
}

}  // namespace troupe
