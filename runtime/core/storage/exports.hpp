// An export is a folder: model.safetensors with `state_dict` names, model.json, and the task's own code if it has any.
// Only the weights differ between the exports of a trial, so one rename replaces an export atomically.
// A script's has NAME.safetensors for each module in its state, each replaced in that way.
#pragma once

#include "messages/coordination.hpp"
#include "runtime/core/storage/safetensors.hpp"

namespace troupe {

inline constexpr int export_format = 1;
inline constexpr stored_format exported_weights_format{"troupe_export", export_format};

/// The checkpoint's metadata entry for what was learned from the training data: labels, scaling, vocabularies.
inline constexpr const char* schema_key = "schema";

/// A script's checkpoint has this entry: for each module, the tensor under each key of its `state_dict`.
inline constexpr const char* modules_key = "exports";
using module_tensors = std::map<std::string, std::map<std::string, std::string>>;

/// model.json.
struct export_description {
  int format = export_format;
  json_text task;
  json_text schema;
};

/// Returns a fingerprint of the weights.
std::string write_export(file_system& files, const path& run, const export_checkpoint& order);
void write_winner(file_system& files, const path& run, const export_winner& order);

/// What `write_export` returned for it. None if a file is missing or damaged.
std::optional<std::string> fingerprint_if_whole(file_system& files, const path& folder);
/// From an export, or from best/.
void copy_export(file_system& files, const path& source, const path& target);

/// Throws `input_error` if `folder` is no export.
export_description read_export_description(file_system& files, const path& folder);

}  // namespace troupe
