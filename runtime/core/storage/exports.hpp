// An export is a folder: the weights under their `state_dict` names, model.json, and the task's own code if it has any.
// model.json lists troupe's files there, and whatever else the folder holds is the user's. Only the weights differ
// between the exports of a trial, and each file of them is replaced atomically.
#pragma once

#include "messages/coordination.hpp"
#include "runtime/core/storage/exported_modules.hpp"

namespace troupe {

inline constexpr int export_format = 1;
inline constexpr stored_format exported_weights_format{"troupe_export", export_format};

/// The checkpoint's metadata entry for what was learned from the training data: labels, scaling, vocabularies.
inline constexpr const char* schema_key = "schema";

/// model.json.
struct export_description {
  int format = export_format;
  json_text task;
  json_text schema;
  std::optional<std::vector<std::string>> files;  // Besides itself. An export from before 0.2.0 lists none.
};

/// Returns a fingerprint of the weights.
std::string write_export(file_system& files, const path& run, const export_checkpoint& order);
void write_winner(file_system& files, const path& run, const export_winner& order);

/// What `write_export` returned for it. None if a file is missing or damaged.
std::optional<std::string> fingerprint_if_whole(file_system& files, const path& folder);
/// The step that its weights are of, if it has any that can be read.
std::optional<step_number> step_of_export(file_system& files, const path& folder);

/// From an export, or from best/.
void copy_export(file_system& files, const path& source, const path& target);
bool is_copy_of_export(file_system& files, const path& source, const path& copy);
/// Removes troupe's files, and the folder if that leaves it empty. If this fails, it can be done again.
void remove_export(file_system& files, const path& folder);

/// Throws `input_error` if `folder` is no export.
export_description read_export_description(file_system& files, const path& folder);

}  // namespace troupe
