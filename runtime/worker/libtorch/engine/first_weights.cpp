#include "runtime/worker/libtorch/engine/first_weights.hpp"

#include <fmt/format.h>

#include <deque>
#include <set>

#include "messages/json.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/input_file.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/exports.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/worker/libtorch/engine/model_state.hpp"

namespace troupe {
namespace {

constexpr std::string_view index_suffix = ".index.json";
constexpr std::size_t longest_index = 64 << 20;

std::vector<path> shards_in(const path& index) {
  const std::string fix = "copy the folder again, with its index and every shard";
  std::set<std::string> names;
  try {
    // Not troupe's own JSON type, which keeps the order of keys at a cost that grows with their square.
    const auto whole = nlohmann::json::parse(read_whole(real_file_system(), index));
    for (const nlohmann::json& name : whole.at("weight_map")) names.insert(name.get<std::string>());
  } catch (const nlohmann::json::exception& error) {
    throw input_error{index.string(), fmt::format("this is no index of shards: {}", error.what()), fix};
  }
  std::vector<path> shards;
  for (const std::string& name : names) {
    if (path{name}.filename() != name || !real_file_system().exists(index.parent_path() / name))
      throw input_error{index.string(), fmt::format("the shard {} is not beside it", quoted_value(name)), fix};
    shards.push_back(index.parent_path() / name);
  }
  return shards;
}

/// A folder's files have the names that transformers gives them.
std::vector<path> weight_files_of(const path& source) {
  if (source.string().ends_with(index_suffix))
    throw input_error{source.string(), "this is an index of shards", "name its folder, which has the shards too"};
  if (!std::filesystem::is_directory(source)) return {source};
  for (const char* name : {layout::weights, "pytorch_model.bin"}) {
    if (real_file_system().exists(source / name)) return {source / name};
    const path index = source / fmt::format("{}{}", name, index_suffix);
    if (real_file_system().exists(index) && std::filesystem::file_size(index) <= longest_index) return shards_in(index);
  }
  throw input_error{source.string(), fmt::format("this folder has no {0} or {0}{1}", layout::weights, index_suffix),
                    "name an export, a folder of shards with their index, or the file of weights itself"};
}

/// torch.save writes a zip file, or before PyTorch 1.6, a pickle that starts with a number of its own.
bool is_from_torch_save(const path& file) {
  const std::string start = input_file{file}.read(5);
  return start.starts_with("PK\x03\x04") || start == "\x80\x02\x8a\x0a\x6c";
}

unpickled unpickle(const path& file, task& model) {
  python_task* module = as_python(model);
  if (module == nullptr)
    throw input_error{file.string(), "torch.save wrote this, and only a Python task can read it",
                      "convert it with safetensors.torch.save_file(torch.load(FILE), \"model.safetensors\")"};
  try {
    return module->unpickle(file);
  } catch (const job_error& error) {
    throw input_error{file.string() + ": " + error.what()};
  }
}

}  // namespace

std::vector<std::string> load_first_weights(const path& source, task& model) try {
  const std::vector<path> files = weight_files_of(source);
  stored_tensors weights{(files.size() == 1 ? files.front() : source).string()};
  std::deque<safetensors_reader> readers;
  std::vector<std::string> warnings;
  for (const path& file : files) {
    if (is_from_torch_save(file)) {
      const unpickled found = unpickle(file, model);
      weights.add(found.tensors);
      if (!found.other_entries.empty())
        warnings.push_back(fmt::format("{}: what is no tensor is not loaded: {}", file.string(),
                                       abridged(joined(found.other_entries), 200)));
      continue;
    }
    const safetensors_reader& reader = readers.emplace_back(real_file_system(), file);
    if (reader.index().metadata.contains(checkpoint_format.key)) {
      const checkpoint_reader checkpoint{real_file_system(), file};
      load_weights(model, tensors_in(checkpoint).behind(model_prefix));
      return warnings;
    }
    reader.verify_as(exported_weights_format);
    weights.add(reader);
  }
  load_weights(model, weights);
  return warnings;
} catch (const damaged_file& error) {
  throw input_error{
      fmt::format("{}\n  fix: name a whole safetensors file, such as an export's {}", error.what(), layout::weights)};
}

}  // namespace troupe
