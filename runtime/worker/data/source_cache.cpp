#include "runtime/worker/data/source_cache.hpp"

#include "messages/json.hpp"
#include "runtime/core/base/input_file.hpp"

namespace troupe {
namespace {

std::string key_for(const data_config& data, const task_config& task) {
  return to_text(as_json(data)) + task.kind + task.loss;
}

std::unique_ptr<data_source> load(const data_config& data, const task_config& task) {
  if (!data.inputs.empty()) return load_arrays(data);
  return task.kind == "seq2seq" ? load_pairs(data.file, true, data.columns) : load_table(data, task);
}

}  // namespace

source_cache::entry source_cache::get(const data_config& data, const task_config& task) {
  const std::string stamp =
      write_stamp::of(data.inputs).text() + write_stamp::of(data.targets).text() + write_stamp::of(data.file).text();
  entry& kept = loaded_[key_for(data, task)];
  if (!kept.source || kept.stamp != stamp) {
    kept = {};
    kept = {load(data, task), stamp};
  }
  return kept;
}

void source_cache::keep_only(const data_configs& data, const task_config& task) {
  std::erase_if(loaded_, [&](const auto& kept) {
    return std::ranges::none_of(data, [&](const auto& set) { return key_for(set.second, task) == kept.first; });
  });
}

}  // namespace troupe
