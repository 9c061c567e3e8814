#include "runtime/core/storage/checkpoint.hpp"

#include <fmt/format.h>

#include "messages/json.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

constexpr const char* position_key = "position";
constexpr const char* parts_key = "parts";

std::string find_non_finite(const snapshot_part& part, training_position& position) {
  std::vector<std::string>& exempt = position.non_finite_at_start;
  for (const tensor_entry& tensor : part.index.tensors) {
    if (!tensor.name.starts_with(model_prefix) || std::ranges::count(exempt, tensor.name) > 0) continue;
    if (all_finite(tensor.type, {part.data.data() + tensor.offset, static_cast<std::size_t>(tensor.bytes)})) continue;
    if (position.step > 0) return tensor.name.substr(model_prefix.size());
    exempt.push_back(tensor.name);
  }
  return {};
}

byte_producer bytes_in(const snapshot_part& part) {
  return [&part](const auto& sink) { sink({part.data.data(), part.data.size()}); };
}

}  // namespace

std::string find_non_finite(snapshot& state) {
  for (const snapshot_part& part : state.parts)
    if (std::string name = find_non_finite(part, state.position); !name.empty()) return name;
  return find_non_finite(state.own, state.position);
}

checkpoint_ref write_checkpoint(const checkpoint_sink& open, const snapshot& state) {
  checkpoint_ref written{.step = state.position.step};
  std::vector<std::string> hashes;
  for (const snapshot_part& part : state.parts) {
    const auto [bytes, hash] = write_safetensors(open, part.index, bytes_in(part));
    written.files.push_back({layout::part_name(hash), bytes, hash});
    hashes.push_back(hash);
  }
  tensor_index index = state.own.index;
  index.metadata.insert(checkpoint_format.entry());
  index.metadata[position_key] = to_text(as_json(state.position));
  index.metadata["step"] = std::to_string(written.step);
  if (!hashes.empty()) index.metadata[parts_key] = to_text(hashes);
  const auto [bytes, hash] =
      write_safetensors([&](const std::string& /*hash*/) { return open(std::nullopt); }, index, bytes_in(state.own));
  written.files.push_back({layout::checkpoint_name(written.step), bytes, hash});
  return written;
}

// The parts are taken from the file and not from `checkpoint`, since a repair may have saved the step again meanwhile.
checkpoint_reader::checkpoint_reader(file_system& files, const path& folder, const checkpoint_ref& checkpoint)
    : safetensors_reader{files, folder / layout::checkpoint_name(checkpoint.step)} {
  if (!verify_as(checkpoint_format)) throw damaged_file{file().string() + ": it is not a checkpoint"};
  position_ = json_as<training_position>(json::parse(index().metadata.at(position_key)));
  if (position_.step != checkpoint.step)
    throw damaged_file{fmt::format("{}: it holds step {}", file().string(), position_.step)};
  if (!index().metadata.contains(parts_key)) return;
  for (const std::string& hash : json_as<std::vector<std::string>>(json::parse(index().metadata.at(parts_key)))) {
    const safetensors_reader& part = parts_.emplace_back(files, folder / layout::part_name(hash));
    part.verify();
    if (part.stored_checksum() != hash) throw damaged_file{part.file().string() + ": it holds another part"};
  }
}

std::vector<const safetensors_reader*> checkpoint_reader::files() const {
  std::vector<const safetensors_reader*> all;
  all.reserve(parts_.size() + 1);
  for (const safetensors_reader& part : parts_) all.push_back(&part);
  all.push_back(this);
  return all;
}

}  // namespace troupe
