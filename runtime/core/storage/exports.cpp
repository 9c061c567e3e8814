#include "runtime/core/storage/exports.hpp"

#include "messages/json.hpp"
#include "runtime/core/base/checksum.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/storage/checkpoint.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

/// The first file is the task's main one; the others are modules that it imports from beside itself.
void copy_code(file_system& files, const std::vector<std::string>& code_files, const path& folder) {
  for (const path source : code_files) {
    const path target = folder / layout::code / source.lexically_relative(path{code_files.front()}.parent_path());
    // The user may have moved the code since the run began, which is no reason to lose the weights.
    if (!files.exists(source)) continue;
    make_directories(files, target.parent_path());
    copy_atomically(files, source, target);
  }
}

/// By the names that they have in an export.
using exported_tensors = std::vector<std::pair<std::string, const stored_tensor*>>;

/// In the order in which the tensors lie, however they are spread over parts.
exported_tensors model_of(const checkpoint_reader& checkpoint) {
  exported_tensors model;
  for (const auto& [name, tensor] : checkpoint.tensors())
    if (name.starts_with(model_prefix)) model.emplace_back(name.substr(model_prefix.size()), &tensor);
  std::ranges::stable_sort(model, {}, [](const auto& named) {
    const stored_tensor::piece& piece = named.second->pieces.at(0);
    return std::tuple{piece.file, piece.entry->offset, piece.entry->bytes};
  });
  return model;
}

std::map<std::string, exported_tensors> modules_of(const checkpoint_reader& checkpoint) {
  std::map<std::string, exported_tensors> modules;
  const auto listed = nlohmann::json::parse(checkpoint.index().metadata.at(modules_key)).get<module_tensors>();
  for (const auto& [name, keys] : listed) {
    exported_tensors& tensors = modules[name];
    for (const auto& [key, stored_as] : keys) {
      const auto tensor = checkpoint.tensors().find(stored_as);
      ensure(tensor != checkpoint.tensors().end(), "a checkpoint has the tensors that it lists");
      tensors.emplace_back(key, &tensor->second);
    }
  }
  return modules;
}

std::string write_weights(file_system& files, const path& target, const checkpoint_reader& checkpoint,
                          const exported_tensors& tensors) {
  tensor_index weights;
  weights.metadata = {
      {"format", "pt"}, exported_weights_format.entry(), {"step", std::to_string(checkpoint.position().step)}};
  for (const auto& [name, source] : tensors) weights.tensors.push_back({name, source->type, source->sizes});
  weights.lay_out();
  const std::map<std::string, const stored_tensor*> sources{tensors.begin(), tensors.end()};
  const file_summary written = write_safetensors(files, partial_name(target), weights, [&](const auto& sink) {
    for (const tensor_entry& tensor : weights.tensors) checkpoint.stream_whole(*sources.at(tensor.name), sink);
  });
  publish(files, partial_name(target), target);
  return written.hash;
}

void copy_tree(file_system& files, const path& source, const path& target) {
  const std::vector<std::string> names = files.list(source);
  if (names.empty()) {
    copy_atomically(files, source, target);
    return;
  }
  make_directories(files, target);
  for (const std::string& name : names) copy_tree(files, source / name, target / name);
}

}  // namespace

std::string write_export(file_system& files, const path& run, const export_checkpoint& order) {
  const checkpoint_reader checkpoint =
      open_checkpoint(files, run / layout::checkpoints(order.trial), order.checkpoint.step);
  const path folder = run / layout::export_folder(order.trial, order.name);
  make_directories(files, folder);
  copy_code(files, order.code_files, folder);

  export_description description{.task = order.task};
  if (const auto schema = checkpoint.index().metadata.find(schema_key); schema != checkpoint.index().metadata.end())
    description.schema.text = schema->second;
  const std::string text = to_text(as_json(description), 1) + "\n";
  const path described = folder / layout::description;
  if (!files.exists(described) || read_whole(files, described) != text) write_atomically(files, described, text);
  if (!checkpoint.index().metadata.contains(modules_key))
    return write_weights(files, folder / layout::weights, checkpoint, model_of(checkpoint));
  std::string hashes;
  for (const auto& [name, tensors] : modules_of(checkpoint))
    hashes += write_weights(files, folder / (name + ".safetensors"), checkpoint, tensors);
  return hashes.empty() ? "" : checksum_of(hashes);
}

void write_winner(file_system& files, const path& run, const export_winner& order) {
  // Another trial's winner has another config too, so the folder is replaced as a whole.
  const path staged = partial_name(run / layout::winner);
  files.remove(staged);
  copy_tree(files, run / layout::export_folder(order.trial, order.name), staged);
  copy_atomically(files, run / layout::trial_config(order.trial), staged / layout::config);
  const path retired = partial_name(run / "old-best");
  if (files.exists(run / layout::winner)) files.rename(run / layout::winner, retired);
  publish(files, staged, run / layout::winner);
  files.remove(retired);
}

std::optional<std::string> fingerprint_if_whole(file_system& files, const path& folder) {
  if (!files.exists(folder / layout::description)) return std::nullopt;
  const json task = json::parse(read_whole(files, folder / layout::description), nullptr, false);
  if (!task.is_object() || !task.contains("task") || !task.at("task").is_object()) return std::nullopt;
  const json kind = task.at("task").value("kind", json{});
  std::map<std::string, std::string> modules;
  for (const path name : files.list(folder)) {
    if (name.extension() != ".safetensors" || (kind != "script" && name != layout::weights)) continue;
    try {
      const safetensors_reader weights{files, folder / name};
      if (weights.verify_as(exported_weights_format)) modules[name.stem()] = weights.stored_checksum();
    } catch (const damaged_file&) {
      return std::nullopt;
    }
  }
  std::string hashes;
  for (const auto& [name, hash] : modules) hashes += hash;
  if (kind == "script") return hashes.empty() ? "" : checksum_of(hashes);
  const bool lacks_code = (kind == "python" || kind == "plugin") && files.list(folder / layout::code).empty();
  return hashes.empty() || lacks_code ? std::nullopt : std::optional{hashes};
}

void copy_export(file_system& files, const path& source, const path& target) {
  make_directories(files, target);
  for (const std::string& name : files.list(source))
    if (name != layout::config) copy_tree(files, source / name, target / name);
}

export_description read_export_description(file_system& files, const path& folder) {
  const path file = folder / layout::description;
  if (!files.exists(file))
    throw input_error{folder.string(), fmt::format("this is not an export: it has no {}", layout::description),
                      "name a folder such as RUN/best or RUN/trials/0/exports/final"};
  export_description description;
  try {
    description = json_as<export_description>(json::parse(read_whole(files, file)));
  } catch (const json::exception& error) {
    throw input_error{file.string(), error.what(), "copy the export again"};
  }
  if (description.format > export_format)
    throw input_error{file.string(), fmt::format("a later troupe wrote this, in format {}", description.format),
                      "upgrade troupe"};
  if (const json task = as_json(description.task); task.is_object() && task.value("kind", json{}) == "script")
    throw input_error{folder.string(), "these are a script's weights, and only the script knows its model",
                      "load them with model.load_state_dict(safetensors.torch.load_file(FILE))"};
  return description;
}

}  // namespace troupe
