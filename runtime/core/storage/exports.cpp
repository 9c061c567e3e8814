#include "runtime/core/storage/exports.hpp"

#include <algorithm>

#include "messages/json.hpp"
#include "runtime/core/base/checksum.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/config/secrets.hpp"
#include "runtime/core/storage/checkpoint.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

using file_names = std::vector<std::string>;

bool holds_weights(const path& name) { return name.extension() == ".safetensors" && !name.has_parent_path(); }

std::optional<safetensors_reader> exported_weights_in(file_system& files, const path& file) try {
  safetensors_reader weights{files, file};
  if (!weights.index().metadata.contains(exported_weights_format.key)) return std::nullopt;
  return weights;
} catch (const damaged_file&) {
  return std::nullopt;
}

std::optional<export_description> description_in(file_system& files, const path& folder) {
  if (!files.exists(folder / layout::description)) return std::nullopt;
  try {
    auto description = json_as<export_description>(json::parse(read_whole(files, folder / layout::description)));
    return as_json(description.task).is_object() ? std::optional{std::move(description)} : std::nullopt;
  } catch (const json::exception&) {
    return std::nullopt;
  }
}

void add_code_files(file_system& files, const path& folder, const path& name, file_names& found) {
  const file_names inner = files.list(folder / name);
  if (inner.empty() && (name.extension() == ".py" || name.extension() == ".so")) found.push_back(name);
  for (const std::string& each : inner) add_code_files(files, folder, name / each, found);
}

/// What troupe has put into the folder besides the description. Without a list, the files have to speak for themselves.
file_names own_files(file_system& files, const path& folder) {
  const std::optional<export_description> description = description_in(files, folder);
  file_names own = description ? description->files.value_or(file_names{}) : file_names{};
  std::erase_if(own, [](const std::string& name) { return !stays_inside(name); });
  if (description && description->files) return own;
  for (const std::string& name : files.list(folder))
    if (holds_weights(name) && ((description && name == layout::weights) || exported_weights_in(files, folder / name)))
      own.push_back(name);
  if (description) add_code_files(files, folder, layout::code, own);
  return own;
}

void remove_own_file(file_system& files, const path& folder, const path& name) {
  files.remove(folder / name);
  for (path above = name.parent_path(); !above.empty() && files.list(folder / above).empty();
       above = above.parent_path())
    files.remove(folder / above);
}

/// Readies the folder for the files that are described. The list is durable before any of them is there, so that all
/// can be found again after a kill.
void claim(file_system& files, const path& folder, const export_description& description) {
  make_directories(files, folder);
  const path described = folder / layout::description;
  const std::string text = to_text(as_json(description), 1) + "\n";
  const std::string earlier_text = files.exists(described) ? read_whole(files, described) : "";
  if (earlier_text == text) return;
  const file_names earlier = own_files(files, folder);
  const file_names& wanted = description.files.value();
  for (const std::string& name : wanted)
    if (std::ranges::count(earlier, name) == 0 && files.exists(folder / name)) set_aside(files, folder / name);
  for (const std::string& name : earlier)
    if (std::ranges::count(wanted, name) == 0) remove_own_file(files, folder, name);
  if (json::accept(earlier_text) && !description_in(files, folder)) set_aside(files, described);
  write_atomically(files, described, text);
}

void copy_into(file_system& files, const path& source, const path& target) {
  make_directories(files, target.parent_path());
  copy_atomically(files, source, target);
}

bool have_same_bytes(file_system& files, const path& one, const path& other) {
  if (!files.exists(other)) return false;
  const auto first = files.open_for_reading(one);
  const auto second = files.open_for_reading(other);
  bool same = first->size() == second->size();
  std::string others;
  in_chunks(same ? first->size() : 0, [&](std::int64_t offset, std::string& chunk) {
    others.resize(chunk.size());
    first->read(offset, chunk);
    second->read(offset, others);
    same = same && chunk == others;
  });
  return same;
}

/// By their names in the export. The first is the task's main file, and the others are modules from beside it.
std::map<std::string, path> code_to_export(file_system& files, const file_names& code_files) {
  std::map<std::string, path> code;
  // The user may have moved the code since the run began, which is no reason to lose the weights.
  for (const path source : code_files)
    if (files.exists(source))
      code[layout::code / source.lexically_relative(path{code_files.front()}.parent_path())] = source;
  return code;
}

std::string fingerprint_of(bool is_script, const std::string& hashes) {
  return is_script && !hashes.empty() ? checksum_of(hashes) : hashes;
}

std::string write_weights(file_system& files, const path& target, const checkpoint_reader& checkpoint,
                          const exported_tensors& tensors) {
  tensor_index weights;
  weights.metadata = {
      {"format", "pt"}, exported_weights_format.entry(), {"step", std::to_string(checkpoint.position().step)}};
  for (const auto& [name, source] : tensors) weights.tensors.push_back({name, source.type, source.sizes});
  weights.lay_out();
  const std::map<std::string, stored_tensor> sources{tensors.begin(), tensors.end()};
  const file_summary written = write_safetensors(files, partial_name(target), weights, [&](const auto& sink) {
    for (const tensor_entry& tensor : weights.tensors) checkpoint.stream_whole(sources.at(tensor.name), sink);
  });
  publish(files, partial_name(target), target);
  return written.hash;
}

}  // namespace

std::string write_export(file_system& files, const path& run, const export_checkpoint& order) {
  const checkpoint_reader checkpoint =
      open_checkpoint(files, run / layout::checkpoints(order.trial), order.checkpoint.step);
  const path folder = run / layout::export_folder(order.trial, order.name);
  const std::map<std::string, exported_tensors> weights = weights_to_export(checkpoint);
  const std::map<std::string, path> code = code_to_export(files, order.code_files);

  file_names names = keys_of(code);
  for (const auto& [name, tensors] : weights) names.push_back(name + ".safetensors");
  const std::map<std::string, std::string> texts = files_to_export(checkpoint);
  for (const auto& [name, text] : texts) names.push_back(name);
  export_description description{.task = order.task, .files = names};
  if (const auto schema = checkpoint.index().metadata.find(schema_key); schema != checkpoint.index().metadata.end())
    description.schema.text = schema->second;
  claim(files, folder, description);

  for (const auto& [name, source] : code) copy_into(files, source, folder / name);
  for (const auto& [name, text] : texts) write_atomically(files, folder / name, text);
  std::string hashes;
  for (const auto& [name, tensors] : weights)
    hashes += write_weights(files, folder / (name + ".safetensors"), checkpoint, tensors);
  return fingerprint_of(checkpoint.index().metadata.contains(modules_key), hashes);
}

void write_winner(file_system& files, const path& run, const export_winner& order) {
  const path folder = run / layout::winner;
  const path config = run / layout::trial_config(order.trial);
  const std::string text = to_toml(without_command(config_document::parse(read_whole(files, config), config).tree()));
  if (files.exists(folder / layout::config) && read_whole(files, folder / layout::config) != text) {
    if (!description_in(files, folder)) set_aside(files, folder / layout::config);
    // A kill must not leave one trial's weights beside another's config.
    for (const std::string& name : own_files(files, folder))
      if (holds_weights(name)) files.remove(folder / name);
    files.sync_directory(folder);
  }
  make_directories(files, folder);
  write_atomically(files, folder / layout::config, text);
  copy_export(files, run / layout::export_folder(order.trial, order.name), folder);
}

std::optional<std::string> fingerprint_if_whole(file_system& files, const path& folder) {
  const std::optional<export_description> description = description_in(files, folder);
  if (!description) return std::nullopt;
  const json kind = as_json(description->task).value("kind", json{});
  std::map<std::string, std::string> modules;
  for (const path name : own_files(files, folder)) {
    if (!files.exists(folder / name)) return std::nullopt;
    if (!holds_weights(name) || (kind != "script" && name != layout::weights)) continue;
    try {
      const safetensors_reader weights{files, folder / name};
      if (!weights.verify_as(exported_weights_format)) return std::nullopt;
      modules[name.stem()] = weights.stored_checksum();
    } catch (const damaged_file&) {
      return std::nullopt;
    }
  }
  std::string hashes;
  for (const auto& [name, hash] : modules) hashes += hash;
  const bool lacks_code = (kind == "python" || kind == "plugin") && files.list(folder / layout::code).empty();
  if (kind != "script" && (hashes.empty() || lacks_code)) return std::nullopt;
  return fingerprint_of(kind == "script", hashes);
}

std::optional<step_number> step_of_export(file_system& files, const path& folder) {
  for (const std::string& name : own_files(files, folder))
    if (const auto weights = holds_weights(name) ? exported_weights_in(files, folder / name) : std::nullopt;
        weights && weights->index().metadata.contains("step"))
      return std::strtoll(weights->index().metadata.at("step").c_str(), nullptr, 10);
  return std::nullopt;
}

void copy_export(file_system& files, const path& source, const path& target) {
  std::optional<export_description> description = description_in(files, source);
  if (!description) throw damaged_file{(source / layout::description).string() + " is missing or damaged"};
  // One from before 0.2.0 has the variables and the arguments.
  description->task.text = to_text(without_command({{"task", as_json(description->task)}}).at("task"));
  const file_names names = own_files(files, source);
  description->files = names;
  claim(files, target, *description);
  for (const std::string& name : names) copy_into(files, source / name, target / name);
}

bool is_copy_of_export(file_system& files, const path& source, const path& copy) {
  return description_in(files, copy) && std::ranges::all_of(own_files(files, source), [&](const std::string& name) {
           return have_same_bytes(files, source / name, copy / name);
         });
}

void remove_export(file_system& files, const path& folder) {
  // A file of that name is the user's.
  if (!files.exists(folder / "")) return;
  if (description_in(files, folder)) {
    for (const std::string& name : own_files(files, folder)) remove_own_file(files, folder, name);
    // Or a power cut could bring the files back without their list.
    files.sync_directory(folder);
    files.remove(folder / layout::description);
  }
  if (files.list(folder).empty()) files.remove(folder);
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
