// A checkpoint: tensors `model.NAME` and `optimizer.…`, with the rest of the trainer's state in the metadata. It is the
// step's own file, and the parts that this lists. See docs/reference/run-directory.md.
#pragma once

#include "runtime/core/storage/snapshot.hpp"

namespace troupe {

inline constexpr stored_format checkpoint_format{"troupe_checkpoint", 1};
/// With parts or shards, which a reader of the first would silently pass over.
inline constexpr stored_format parted_checkpoint_format{checkpoint_format.key, 2};
inline constexpr stored_format part_format{"troupe_part", 1};

inline constexpr const char* position_key = "position";
inline constexpr const char* parts_key = "parts";
/// Those that hold nothing but optimizers' state, which few evalers need.
inline constexpr const char* optimizer_parts_key = "optimizer_parts";
inline constexpr const char* shards_key = "shards";

/// Takes bytes that nobody needs.
class discarded_file final : public writable_file {
public:
  void append(std::string_view /*bytes*/) override {}
  void sync() override {}
};

/// Who reads a checkpoint.
struct checkpoint_use {
  /// A replica of as many as saved it needs only its own parts and rank 0's. Any other reader gets them all.
  int rank = 0;
  int replicas = 0;
  /// Brings the parts with these hashes into the folder, if they are elsewhere.
  std::function<void(const std::vector<std::string>&)> fetch;
  bool with_optimizers = true;
};

/// A tensor of a checkpoint, in one piece or in shards.
struct stored_tensor {
  struct piece {
    std::size_t file = 0;
    const tensor_entry* entry = nullptr;
    shape start;
  };

  element_type type = element_type::f32;
  shape sizes;
  std::vector<piece> pieces;
};

/// A checkpoint's own file, with its parts, whose checksums have all been verified. Throws `damaged_file`.
class checkpoint_reader : public safetensors_reader {
public:
  checkpoint_reader(file_system& files, const path& own_file, const checkpoint_use& use = {});

  const training_position& position() const { return position_; }
  /// The parts that were opened, and then the step's own file.
  std::vector<const safetensors_reader*> files() const;
  /// The hashes of every replica's parts.
  const std::vector<std::string>& listed_parts() const { return listed_; }

  /// Where replicas differ in a tensor that is not sharded, this has the reader's own.
  const std::map<std::string, stored_tensor>& tensors() const { return tensors_; }
  /// Whether parts were left out that hold optimizers' state.
  bool lacks_optimizers() const { return lacks_optimizers_; }
  /// How many saved it.
  int replicas() const { return std::max(1, static_cast<int>(files_by_rank_.size())); }
  // These two are for a reader that has all the parts.
  /// The tensors that are not sharded, and in which this replica differs from rank 0.
  std::map<std::string, stored_tensor> own_tensors(int rank) const;
  /// A replica's entry of the metadata, which is rank 0's unless it has another.
  const std::string& metadata_of(int rank, const std::string& key) const;

  /// Hands over the whole tensor in order, without holding it.
  void stream_whole(const stored_tensor& tensor, const std::function<void(std::string_view)>& sink) const;
  void read_whole(const stored_tensor& tensor, std::span<char> into) const;

private:
  void open_parts(file_system& files, const checkpoint_use& use);
  void list_tensors(std::size_t file, bool is_own);
  const safetensors_reader& file_at(std::size_t file) const { return file == 0 ? *this : parts_.at(file - 1); }

  training_position position_;
  std::vector<std::string> listed_;
  bool lacks_optimizers_ = false;
  std::vector<safetensors_reader> parts_;
  std::vector<std::vector<std::size_t>> files_by_rank_;
  std::map<std::string, stored_tensor> tensors_;
};

/// The parts that lie beside this file, if it is a checkpoint that has some. Nothing is verified.
std::vector<path> parts_beside(file_system& files, const path& file);

/// Whether a file among a trial's checkpoints is, by its header, the step or the part that its name says.
bool is_checkpoint_file(file_system& files, const path& file);

/// The checkpoint of this step, among a trial's.
checkpoint_reader open_checkpoint(file_system& files, const path& folder, step_number step,
                                  const checkpoint_use& use = {});

}  // namespace troupe
