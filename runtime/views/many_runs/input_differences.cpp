#include "runtime/views/many_runs/input_differences.hpp"

#include <yaml-cpp/yaml.h>

#include "runtime/coordinator/inputs/input_files.hpp"
#include "runtime/coordinator/inputs/released_inputs.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/base/utf8.hpp"
#include "runtime/core/config/credential_shapes.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

using text_by_name = std::map<std::string, std::string>;

// YAML's aliases can make a small file stand for a huge tree, or an endless one.
constexpr std::size_t most_keys = 10'000;
constexpr std::size_t longest_key = 200;

std::string child_key(const std::string& key, const std::string& name) { return key.empty() ? name : key + "." + name; }

void add_leaves(const YAML::Node& node, const std::string& key, text_by_name& leaves, std::size_t& seen) {
  if (++seen > most_keys || key.size() > longest_key) return;
  if (!node.IsMap() && !node.IsSequence()) leaves[key] = node.IsScalar() ? node.Scalar() : "null";
  for (std::size_t index = 0; const auto& entry : node) {
    if (node.IsMap())
      add_leaves(entry.second, child_key(key, entry.first.Scalar() + (entry.first.IsScalar() ? "" : "?")), leaves,
                 seen);
    if (node.IsSequence()) add_leaves(entry, child_key(key, std::to_string(index++)), leaves, seen);
  }
}

void add_leaves(const json& node, const std::string& key, text_by_name& leaves) {
  if (leaves.size() > most_keys || key.size() > longest_key) return;
  if (!node.is_structured()) {
    leaves[key] = node.is_string() ? node.get<std::string>() : to_text(node);
    return;
  }
  for (const auto& [name, inner] : node.items())
    add_leaves(inner, child_key(key, name.empty() ? "\"\"" : name), leaves);
}

/// None unless it is YAML, JSON or TOML that can be read.
std::optional<text_by_name> leaves_in(const path& file) try {
  const std::string kind = lowercase(file.extension().string());
  if (!matches_any(kind, {".json", ".toml", ".yaml", ".yml"})) return std::nullopt;
  const std::string text = text_of_file(read_whole(real_file_system(), file));
  text_by_name leaves;
  std::size_t seen = 0;
  if (kind == ".json") add_leaves(json::parse(text), "", leaves);
  if (kind == ".toml") add_leaves(config_document::parse(text, file).tree(), "", leaves);
  if (kind.starts_with(".y")) add_leaves(YAML::Load(text), "", leaves, seen);
  return leaves;
} catch (const std::exception&) {
  return std::nullopt;
}

/// By name, those that are not the same in all.
std::map<std::string, input_differences::values> differing_in(const std::vector<text_by_name>& all) {
  std::map<std::string, input_differences::values> found;
  for (std::size_t at = 0; at < all.size(); ++at)
    for (const auto& [name, text] : all[at]) found.try_emplace(name, all.size()).first->second[at] = text;
  std::erase_if(found,
                [&](const auto& row) { return std::ranges::count(row.second, row.second.front()) == std::ssize(all); });
  return found;
}

std::string shown_value(const std::string& key, const std::string& value) {
  constexpr std::size_t longest = 100;
  const auto hide = [](const std::string& /*found*/) { return std::string{"(hidden)"}; };
  return names_credential(key) ? hide(value) : abridged(replace_credentials(value, hide), longest);
}

std::map<std::string, input_differences::values> differing_keys(const std::vector<path>& copies) {
  std::vector<text_by_name> all;
  for (const path& copy : copies) {
    std::optional<text_by_name> leaves = leaves_in(copy);
    if (!leaves) return {};
    all.push_back(std::move(*leaves));
  }
  auto keys = differing_in(all);
  for (auto& [key, values] : keys)
    for (std::optional<std::string>& value : values)
      if (value) value = shown_value(key, *value);
  return keys;
}

std::optional<run_inputs> inputs_of(const run_overview& run) {
  const run_state& state = run.state;
  if (state.inputs || !state.started || !state.config) return state.inputs;
  return released_inputs(run.directory, *state.started, as_json(*state.config));
}

}  // namespace

input_differences compare_inputs(const std::vector<run_overview>& runs) {
  std::vector<text_by_name> hashes;
  std::vector<text_by_name> versions;
  std::map<std::string, std::vector<path>> copies;
  std::set<std::string> code;
  for (const run_overview& run : runs) {
    const std::optional<run_inputs> inputs = inputs_of(run);
    if (!inputs) return {};
    versions.push_back(inputs->packages);
    if (!inputs->commit.empty()) versions.back()["git commit"] = inputs->commit.substr(0, 12);
    hashes.emplace_back();
    for (const auto& [file, input] : inputs->files) {
      // The settings have the fingerprints of those.
      if (input.kind == input_kind::data_set) continue;
      const std::string name = input_name(inputs->home, file);
      hashes.back()[name] = fmt::format("{} {}", input.bytes, input.hash);
      if (input.kind == input_kind::code) code.insert(name);
      if (input.is_pinned() && stays_inside(inputs->copy))
        copies[name].push_back(run.directory / inputs->copy / layout::pinned(inputs->root, file));
    }
  }
  input_differences found{.versions = differing_in(versions)};
  for (const auto& [name, values] : differing_in(hashes)) {
    if (code.contains(name)) {
      found.code.push_back(name);
    } else {
      found.files[name] = differing_keys(copies[name].size() == runs.size() ? copies[name] : std::vector<path>{});
    }
  }
  return found;
}

}  // namespace troupe
