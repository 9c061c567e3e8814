#include "runtime/core/storage/checkpoint_writer.hpp"

#include <set>

#include "messages/json.hpp"
#include "runtime/core/storage/checkpoint.hpp"
#include "runtime/core/storage/part_plan.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

using text_entries = std::map<std::string, std::string>;

tensor_group every_tensor(const snapshot& state) {
  tensor_group all;
  all.reserve(state.own.index.tensors.size());
  for (const tensor_entry& tensor : state.own.index.tensors) all.push_back(&tensor);
  return all;
}

/// The snapshot lies widest first, so a group in its order keeps that order in the file.
file_summary write_group(const checkpoint_sink& open, const snapshot& state, const tensor_group& group,
                         text_entries metadata) {
  tensor_index index{.metadata = std::move(metadata)};
  shard_places shards;
  for (const tensor_entry* tensor : group) {
    index.tensors.push_back(*tensor);
    if (const auto shard = state.shards.find(tensor->name); shard != state.shards.end()) shards.insert(*shard);
  }
  index.lay_out();
  if (!shards.empty()) {
    // Not troupe's own `json`, whose objects search for each key that is added.
    nlohmann::json places;
    for (const auto& [name, place] : shards) places[name] = {{"whole", place.whole}, {"start", place.start}};
    index.metadata[shards_key] = places.dump(-1, ' ', false, json::error_handler_t::replace);
  }
  return write_safetensors(open, index, [&](const auto& sink) {
    // Neighbours go in one piece, so that many small tensors are not as many writes.
    std::string_view run;
    for (const tensor_entry* tensor : group) {
      const std::string_view next = state.own.contents(*tensor);
      if (next.data() == run.data() + run.size()) {
        run = {run.data(), run.size() + next.size()};
      } else {
        sink(std::exchange(run, next));
      }
    }
    sink(run);
  });
}

void add_part(saved_share& share, const checkpoint_sink& open, const snapshot& state, const tensor_group& group,
              text_entries metadata = {}) {
  const auto is_optimizers = [](const tensor_entry* tensor) { return tensor->name.starts_with(optimizer_prefix); };
  const bool is_of_optimizers = metadata.empty() && !group.empty() && std::ranges::all_of(group, is_optimizers);
  metadata.insert(part_format.entry());
  const auto unless_stored = [&](const std::string& hash) -> std::unique_ptr<writable_file> {
    if (std::ranges::count(state.stored, hash) > 0) return std::make_unique<discarded_file>();
    share.staged.push_back(hash);
    return open(hash);
  };
  const auto [bytes, hash] = write_group(unless_stored, state, group, std::move(metadata));
  share.parts.push_back({layout::part_name(hash), bytes, hash});
  if (is_of_optimizers) share.of_optimizers.push_back(hash);
}

}  // namespace

saved_share write_parts(const checkpoint_sink& open, const snapshot& state) {
  saved_share share;
  for (const tensor_group& group : plan_parts(state, every_tensor(state)).parts) add_part(share, open, state, group);
  return share;
}

saved_share write_follower_parts(const checkpoint_sink& open, const snapshot& state,
                                 const std::vector<std::string>& leader_fingerprints) {
  const std::set<std::string> shared{leader_fingerprints.begin(), leader_fingerprints.end()};
  tensor_group tensors = every_tensor(state);
  std::erase_if(tensors, [&](const tensor_entry* tensor) { return shared.contains(fingerprint_of(state, *tensor)); });
  text_entries metadata = state.own.index.metadata;
  std::erase_if(metadata, [&](const auto& entry) { return shared.contains(fingerprint_of(entry)); });

  saved_share share;
  const part_plan plan = plan_parts(state, tensors);
  for (const tensor_group& group : plan.parts) add_part(share, open, state, group);
  add_part(share, open, state, plan.rest, std::move(metadata));
  return share;
}

checkpoint_ref write_step(const checkpoint_sink& open, const snapshot& state, const std::vector<saved_share>& by_rank) {
  checkpoint_ref written{.step = state.position.step};
  std::vector<std::vector<std::string>> hashes;
  std::vector<std::string> of_optimizers;
  std::set<std::string> listed;
  for (const saved_share& share : by_rank) {
    of_optimizers.insert(of_optimizers.end(), share.of_optimizers.begin(), share.of_optimizers.end());
    hashes.emplace_back();
    for (const checkpoint_file& part : share.parts) {
      hashes.back().push_back(part.hash);
      if (listed.insert(part.hash).second) written.files.push_back(part);
    }
  }
  text_entries metadata = state.own.index.metadata;
  const bool is_plain = listed.empty() && state.shards.empty();
  metadata.insert((is_plain ? checkpoint_format : parted_checkpoint_format).entry());
  metadata[position_key] = to_text(as_json(state.position));
  metadata["step"] = std::to_string(written.step);
  if (!of_optimizers.empty()) metadata[optimizer_parts_key] = to_text(as_json(of_optimizers));
  if (!is_plain) metadata[parts_key] = to_text(as_json(hashes));
  const auto [bytes, hash] = write_group([&](const std::string& /*hash*/) { return open(""); }, state,
                                         plan_parts(state, every_tensor(state)).rest, std::move(metadata));
  written.files.push_back({layout::checkpoint_name(written.step), bytes, hash});
  return written;
}

}  // namespace troupe
