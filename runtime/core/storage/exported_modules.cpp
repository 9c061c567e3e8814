#include "runtime/core/storage/exported_modules.hpp"

#include <algorithm>
#include <set>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

/// In the order in which the tensors lie, however they are spread over parts.
exported_tensors model_of(const checkpoint_reader& checkpoint) {
  exported_tensors model;
  for (const auto& [name, tensor] : checkpoint.tensors())
    if (name.starts_with(model_prefix)) model.emplace_back(name.substr(model_prefix.size()), tensor);
  std::ranges::stable_sort(model, {}, [](const auto& named) {
    const stored_tensor::piece& piece = named.second.pieces.at(0);
    return std::tuple{piece.file, piece.entry->offset, piece.entry->bytes};
  });
  return model;
}

module_tensors modules_listed(const checkpoint_reader& checkpoint, int rank) {
  return nlohmann::json::parse(checkpoint.metadata_of(rank, modules_key)).get<module_tensors>();
}

}  // namespace

std::vector<std::string> modules_split_by_hand(const checkpoint_reader& checkpoint) {
  if (!checkpoint.index().metadata.contains(parameters_key)) return {};
  std::set<std::string> split;
  const module_tensors first = modules_listed(checkpoint, 0);
  for (int rank = 1; rank < checkpoint.replicas(); ++rank) {
    const auto parameters =
        nlohmann::json::parse(checkpoint.metadata_of(rank, parameters_key)).get<std::set<std::string>>();
    const std::map<std::string, stored_tensor> own = checkpoint.own_tensors(rank);
    const auto differs = [&](const auto& key) { return own.contains(key.second) && parameters.contains(key.second); };
    const module_tensors modules = modules_listed(checkpoint, rank);
    for (const auto& [name, keys] : modules)
      if (!first.contains(name) || keys_of(first.at(name)) != keys_of(keys) || std::ranges::any_of(keys, differs))
        split.insert(name);
    for (const auto& [name, keys] : first)
      if (!modules.contains(name)) split.insert(name);
  }
  return {split.begin(), split.end()};
}

std::map<std::string, exported_tensors> weights_to_export(const checkpoint_reader& checkpoint) {
  if (!checkpoint.index().metadata.contains(modules_key)) return {{"model", model_of(checkpoint)}};
  const std::vector<std::string> split = modules_split_by_hand(checkpoint);
  std::map<std::string, exported_tensors> files;
  for (int rank = 0; rank < (split.empty() ? 1 : checkpoint.replicas()); ++rank) {
    const std::map<std::string, stored_tensor> own = checkpoint.own_tensors(rank);
    for (const auto& [name, keys] : modules_listed(checkpoint, rank)) {
      const bool is_split = std::ranges::count(split, name) > 0;
      if (rank > 0 && !is_split) continue;
      exported_tensors& tensors = files[is_split ? fmt::format("{}.rank-{}", name, rank) : name];
      for (const auto& [key, stored_as] : keys) {
        const auto& source = own.contains(stored_as) ? own : checkpoint.tensors();
        ensure(source.contains(stored_as), "a checkpoint has the tensors that it lists");
        tensors.emplace_back(key, source.at(stored_as));
      }
    }
  }
  return files;
}

std::map<std::string, std::string> files_to_export(const checkpoint_reader& checkpoint) {
  if (!checkpoint.index().metadata.contains(export_files_key)) return {};
  auto texts =
      nlohmann::json::parse(checkpoint.index().metadata.at(export_files_key)).get<std::map<std::string, std::string>>();
  for (const path name : keys_of(texts))
    if (name.has_parent_path() || name.extension() != ".json" || name == layout::description)
      throw damaged_file{checkpoint.file().string() + ": an export cannot have the file " +
                         quoted_value(name.string())};
  return texts;
}

void check_replicas_can_load(const checkpoint_reader& checkpoint, std::int64_t replicas) {
  if (replicas == checkpoint.replicas()) return;
  if (const std::vector<std::string> split = modules_split_by_hand(checkpoint); !split.empty())
    throw input_error{"train.replicas",
                      fmt::format("each of the {} ranks has weights of its own in {}, and only the script knows how "
                                  "they fit together, so {} cannot go on from them",
                                  checkpoint.replicas(), quoted_value(split.front()), counted(replicas, "replica")),
                      fmt::format("set it to {}", checkpoint.replicas())};
}

}  // namespace troupe
