#include "runtime/worker/script/captured_state.hpp"

#include <fmt/format.h>

#include <set>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

constexpr const char* state_key = "state";
constexpr std::int64_t most_bytes = std::int64_t{1} << 50;

/// It becomes a file's name.
bool is_module_name(const std::string& name) {
  const auto plain = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_' || letter == '.' || letter == '-';
  };
  return !name.empty() && name.size() <= 128 && name.front() != '.' && std::ranges::all_of(name, plain);
}

shape shape_in(const json& sizes) {
  const auto is_size = [](const json& size) { return size.is_number_integer(); };
  if (!sizes.is_array() || !std::all_of(sizes.begin(), sizes.end(), is_size)) refuse_frame(to_text(sizes));
  return sizes.get<shape>();
}

tensor_entry tensor_in(const json& entry) {
  if (!entry.is_array() || (entry.size() != 3 && entry.size() != 5) || !entry[0].is_string() || !entry[1].is_string())
    refuse_frame(to_text(entry));
  const auto names = names_of(element_type{});
  if (std::ranges::count(names, entry[1].get<std::string>()) == 0)
    throw job_error{
        failure_kind::misuse,
        fmt::format("{} has the type {}, which troupe cannot save\n  fix: keep it in another type, or view it as uint8",
                    quoted_value(entry[0].get<std::string>()), quoted_value(entry[1].get<std::string>()))};
  return {entry[0].get<std::string>(), json_as<element_type>(entry[1]), shape_in(entry[2])};
}

shard_place place_in(const json& entry, const tensor_entry& shard) {
  shard_place place{shape_in(entry[3]), shape_in(entry[4])};
  bool fits = place.whole.size() == shard.sizes.size() && place.start.size() == shard.sizes.size() &&
              bytes_of(shard.type, place.whole).value_or(most_bytes) < most_bytes;
  for (std::size_t dimension = 0; fits && dimension < shard.sizes.size(); ++dimension)
    fits = place.start[dimension] >= 0 && place.start[dimension] <= place.whole[dimension] - shard.sizes[dimension];
  if (!fits) refuse_frame("the shard " + shard.name + " is out of place");
  return place;
}

void check_exports(const std::string& text, const std::set<std::string>& tensors) {
  module_tensors exports;
  try {
    nlohmann::json::parse(text).get_to(exports);
  } catch (const nlohmann::json::exception& error) {
    refuse_frame(error.what());
  }
  for (const auto& [module, keys] : exports)
    if (!is_module_name(module) ||
        std::ranges::any_of(keys, [&](const auto& key) { return !tensors.contains(key.second); }))
      refuse_frame("the module " + module + " cannot be exported");
}

}  // namespace

void describe_snapshot(const json& frame, snapshot& into) {
  auto captured = frames::read<frames::captured>(frame);
  std::vector<tensor_entry>& tensors = into.own.index.tensors;
  tensors.clear();
  into.shards.clear();
  std::set<std::string> names;
  std::int64_t total = 0;
  for (const json& entry : captured.tensors) {
    tensor_entry tensor = tensor_in(entry);
    total += std::min(bytes_of(tensor.type, tensor.sizes).value_or(most_bytes), most_bytes);
    const bool in_order = tensors.empty() || size_of(tensors.back().type) >= size_of(tensor.type);
    if (total >= most_bytes || !in_order || tensor.name == "__metadata__" || !names.insert(tensor.name).second)
      refuse_frame("the tensor " + tensor.name + " is out of place");
    if (entry.size() == 5) into.shards[tensor.name] = place_in(entry, tensor);
    tensors.push_back(std::move(tensor));
  }
  names.insert(captured.as_in_leader.begin(), captured.as_in_leader.end());
  check_exports(captured.exports, names);
  constexpr std::size_t most_jobs = 64;
  constexpr std::size_t most_metrics = 1000;
  const auto is_odd = [](const auto& result) {
    return result.first.role != job_role::evaler || !is_module_name(result.first.name) ||
           result.second.size() > most_metrics;
  };
  if (captured.results.size() > most_jobs || std::ranges::any_of(captured.results, is_odd))
    refuse_frame("its results are out of bounds");
  into.results = std::move(captured.results);
  into.own.index.metadata = {{state_key, std::move(captured.state)}, {modules_key, std::move(captured.exports)}};
  if (captured.parameters) into.own.index.metadata[parameters_key] = to_text(*captured.parameters);
  if (!captured.export_files.empty()) into.own.index.metadata[export_files_key] = to_text(captured.export_files);
  into.frozen = std::move(captured.frozen);
  into.least_part_bytes = usual_part_bytes;
}

}  // namespace troupe
