// Which of a checkpoint's tensors go into which file of an export.
#pragma once

#include "runtime/core/storage/checkpoint.hpp"

namespace troupe {

/// A script's checkpoint has this entry: for each module, the tensor under each key of its `state_dict`.
inline constexpr const char* modules_key = "exports";
using module_tensors = std::map<std::string, std::map<std::string, std::string>>;
/// With replicas it has this one too: which of those tensors are parameters. Buffers differ between ranks anyway.
inline constexpr const char* parameters_key = "parameters";

/// It may have this one: the texts of small files, by name, with which a library loads the weights.
inline constexpr const char* export_files_key = "export_files";

/// By the names that they have in an export, and in the order that they have there.
using exported_tensors = std::vector<std::pair<std::string, stored_tensor>>;

/// By each file's name without its extension: a module's, or NAME.rank-R for a module that is split by hand.
std::map<std::string, exported_tensors> weights_to_export(const checkpoint_reader& checkpoint);

/// Throws `damaged_file` unless each has a plain name that ends in `.json`.
std::map<std::string, std::string> files_to_export(const checkpoint_reader& checkpoint);

/// The modules of which the ranks hold different parameters, without those being shards of one tensor.
std::vector<std::string> modules_split_by_hand(const checkpoint_reader& checkpoint);

/// Throws `input_error` if that many replicas could not share the checkpoint out among them.
void check_replicas_can_load(const checkpoint_reader& checkpoint, std::int64_t replicas);

}  // namespace troupe
