#include "runtime/core/storage/checkpoint.hpp"

#include <fmt/format.h>

#include <set>

#include "messages/json.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

/// The last dimension along which a tensor is cut. From there on, a shard lies in runs as the whole does.
std::size_t last_cut(const stored_tensor& tensor) {
  std::size_t last = 0;
  for (const stored_tensor::piece& piece : tensor.pieces)
    for (std::size_t dimension = 0; dimension < tensor.sizes.size(); ++dimension)
      if (piece.entry->sizes[dimension] != tensor.sizes[dimension]) last = std::max(last, dimension);
  return last;
}

/// Which of a shard's runs has this index in the dimensions before the cut, if it has one.
std::optional<std::int64_t> run_at(const stored_tensor::piece& piece, const shape& index) {
  std::int64_t run = 0;
  for (std::size_t dimension = 0; dimension < index.size(); ++dimension) {
    const std::int64_t within = index[dimension] - piece.start[dimension];
    if (within < 0 || within >= piece.entry->sizes[dimension]) return std::nullopt;
    run = (run * piece.entry->sizes[dimension]) + within;
  }
  return run;
}

bool count_up(shape& index, const shape& sizes) {
  for (std::size_t dimension = index.size(); dimension-- > 0; index[dimension] = 0)
    if (++index[dimension] < sizes[dimension]) return true;
  return false;
}

std::vector<std::vector<std::string>> parts_by_rank(const safetensors_reader& file) {
  const auto listed = file.index().metadata.find(parts_key);
  if (listed == file.index().metadata.end() || !file.index().metadata.contains(checkpoint_format.key)) return {};
  return json_as<std::vector<std::vector<std::string>>>(json::parse(listed->second));
}

}  // namespace

std::vector<path> parts_beside(file_system& files, const path& file) try {
  std::vector<path> parts;
  for (const std::vector<std::string>& hashes : parts_by_rank({files, file}))
    for (const std::string& hash : hashes) parts.push_back(file.parent_path() / layout::part_name(hash));
  return parts;
} catch (const damaged_file&) {
  return {};
}

bool is_checkpoint_file(file_system& files, const path& file) try {
  const safetensors_reader stored{files, file};
  const auto& metadata = stored.index().metadata;
  if (metadata.contains(part_format.key)) return file.filename() == layout::part_name(stored.stored_checksum());
  return metadata.contains(checkpoint_format.key) && metadata.contains("step") &&
         file.filename() == layout::checkpoint_name(std::strtoll(metadata.at("step").c_str(), nullptr, 10));
} catch (const damaged_file&) {
  return false;
}

checkpoint_reader open_checkpoint(file_system& files, const path& folder, step_number step, const checkpoint_use& use) {
  checkpoint_reader checkpoint{files, folder / layout::checkpoint_name(step), use};
  if (checkpoint.position().step != step)
    throw damaged_file{fmt::format("{}: it holds step {}", checkpoint.file().string(), checkpoint.position().step)};
  return checkpoint;
}

// The parts are taken from the file and not from the journal, since a repair may have saved the step again meanwhile.
checkpoint_reader::checkpoint_reader(file_system& files, const path& own_file, const checkpoint_use& use)
    : safetensors_reader{files, own_file} {
  const bool has_parts = index().metadata.contains(parts_key);
  if (!verify_as(has_parts ? parted_checkpoint_format : checkpoint_format))
    throw damaged_file{file().string() + ": it is not a checkpoint"};
  position_ = json_as<training_position>(json::parse(index().metadata.at(position_key)));
  list_tensors(0, false);
  if (has_parts) open_parts(files, use);
}

void checkpoint_reader::open_parts(file_system& files, const checkpoint_use& use) {
  const auto by_rank = parts_by_rank(*this);
  const std::size_t own = static_cast<std::size_t>(use.rank) % by_rank.size();
  std::set<std::string> listed;
  std::set<std::string> needed;
  for (std::size_t rank = 0; rank < by_rank.size(); ++rank) {
    listed.insert(by_rank[rank].begin(), by_rank[rank].end());
    if (use.replicas != std::ssize(by_rank) || rank == 0 || rank == own)
      needed.insert(by_rank[rank].begin(), by_rank[rank].end());
  }
  listed_ = {listed.begin(), listed.end()};
  if (const auto text = index().metadata.find(optimizer_parts_key);
      !use.with_optimizers && text != index().metadata.end())
    for (const json& hash : json::parse(text->second)) lacks_optimizers_ |= needed.erase(hash.get<std::string>()) > 0;
  if (use.fetch) use.fetch({needed.begin(), needed.end()});
  const std::set<std::string> own_parts{by_rank[own].begin(), by_rank[own].end()};
  std::map<std::string, std::size_t> opened;
  for (const std::vector<std::string>& hashes : by_rank) {
    for (const std::string& hash : hashes) {
      if (needed.erase(hash) == 0) continue;
      const safetensors_reader& part = parts_.emplace_back(files, file().parent_path() / layout::part_name(hash));
      if (!part.verify_as(part_format) || part.stored_checksum() != hash)
        throw damaged_file{part.file().string() + ": it holds something else than that part"};
      list_tensors(opened[hash] = parts_.size(), own_parts.contains(hash));
    }
    files_by_rank_.emplace_back();
    for (const std::string& hash : hashes)
      if (opened.contains(hash)) files_by_rank_.back().push_back(opened.at(hash));
  }
}

std::map<std::string, stored_tensor> checkpoint_reader::own_tensors(int rank) const {
  std::map<std::string, stored_tensor> own;
  if (rank == 0) return own;
  for (const std::size_t file : files_by_rank_.at(static_cast<std::size_t>(rank))) {
    const tensor_index& held = file_at(file).index();
    const auto shards = nlohmann::json::parse(held.metadata.contains(shards_key) ? held.metadata.at(shards_key) : "{}");
    for (const tensor_entry& entry : held.tensors)
      if (!shards.contains(entry.name))
        own[entry.name] = {entry.type, entry.sizes, {{file, &entry, shape(entry.sizes.size())}}};
  }
  return own;
}

const std::string& checkpoint_reader::metadata_of(int rank, const std::string& key) const {
  const auto& own = file_at(rank == 0 ? 0 : files_by_rank_.at(static_cast<std::size_t>(rank)).back()).index().metadata;
  return (own.contains(key) ? own : index().metadata).at(key);
}

std::vector<const safetensors_reader*> checkpoint_reader::files() const {
  std::vector<const safetensors_reader*> all;
  all.reserve(parts_.size() + 1);
  for (const safetensors_reader& part : parts_) all.push_back(&part);
  all.push_back(this);
  return all;
}

void checkpoint_reader::list_tensors(std::size_t file, bool is_own) {
  const tensor_index& held = file_at(file).index();
  const auto text = held.metadata.find(shards_key);
  const auto shards = text == held.metadata.end() ? nlohmann::json{} : nlohmann::json::parse(text->second);
  for (const tensor_entry& entry : held.tensors) {
    const auto shard = shards.find(entry.name);
    if (shard == shards.end()) {
      if (is_own || !tensors_.contains(entry.name))
        tensors_[entry.name] = {entry.type, entry.sizes, {{file, &entry, shape(entry.sizes.size())}}};
      continue;
    }
    stored_tensor& tensor = tensors_[entry.name];
    if (tensor.pieces.empty()) tensor = {entry.type, shard->at("whole").get<shape>()};
    // A shard that several replicas hold counts once.
    const auto start = shard->at("start").get<shape>();
    const auto place = std::ranges::lower_bound(tensor.pieces, start, {}, &stored_tensor::piece::start);
    if (entry.bytes > 0 && (place == tensor.pieces.end() || place->start != start))
      tensor.pieces.insert(place, {file, &entry, start});
  }
}

void checkpoint_reader::stream_whole(const stored_tensor& tensor,
                                     const std::function<void(std::string_view)>& sink) const {
  const std::int64_t bytes = bytes_of(tensor.type, tensor.sizes).value();
  if (bytes == 0) return;
  const auto refuse = [&] { throw damaged_file{file().string() + ": its shards do not make up a whole tensor"}; };
  const auto fits = [&](const stored_tensor::piece& piece) {
    return piece.entry->type == tensor.type && piece.entry->sizes.size() == tensor.sizes.size();
  };
  if (!std::ranges::all_of(tensor.pieces, fits)) refuse();
  if (tensor.sizes.empty()) return file_at(tensor.pieces.at(0).file).stream(*tensor.pieces[0].entry, sink);

  const std::size_t cut = last_cut(tensor);
  const auto after_cut = tensor.sizes.begin() + static_cast<std::ptrdiff_t>(cut) + 1;
  const std::int64_t row_bytes = bytes_of(tensor.type, {after_cut, tensor.sizes.end()}).value();
  shape outer(cut);
  do {
    std::int64_t rows = 0;
    for (const stored_tensor::piece& piece : tensor.pieces) {
      const std::optional<std::int64_t> run = run_at(piece, outer);
      if (!run) continue;
      if (piece.start[cut] != rows) refuse();
      rows += piece.entry->sizes[cut];
      const std::int64_t run_bytes = piece.entry->sizes[cut] * row_bytes;
      file_at(piece.file).stream({.offset = piece.entry->offset + (*run * run_bytes), .bytes = run_bytes}, sink);
    }
    if (rows != tensor.sizes[cut]) refuse();
  } while (count_up(outer, tensor.sizes));
}

void checkpoint_reader::read_whole(const stored_tensor& tensor, std::span<char> into) const {
  ensure(std::ssize(into) == bytes_of(tensor.type, tensor.sizes), "a buffer is as large as its tensor");
  if (tensor.pieces.size() == 1 && tensor.pieces[0].entry->sizes == tensor.sizes)
    return file_at(tensor.pieces[0].file).read(*tensor.pieces[0].entry, into);
  stream_whole(tensor, [&](std::string_view bytes) {
    std::ranges::copy(bytes, into.begin());
    into = into.subspan(bytes.size());
  });
}

}  // namespace troupe
