#include "runtime/core/config/torch_config.hpp"

#include <fmt/format.h>

#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

constexpr bounds batch_rows = between(1, 1 << 30);

bool check_data_set(const section& table, const std::string& name, const data_configs& data) {
  if (data.contains(name)) return true;
  table.refuse("data", "there is no data set " + quoted_value(name),
               table.has("data") && !data.empty() ? suggestion(name, keys_of(data))
                                                  : fmt::format("add [data.{}], or name another with `data`", name));
  return false;
}

std::map<std::string, double> read_training_data(const section& table, const data_configs& data) {
  const json* given = table.any({"data", may_change::never_for_the_data}, "text or table", "\"train\"");
  const json chosen = given != nullptr ? *given : json("train");
  table.record("data", chosen);
  std::map<std::string, double> weights;
  if (chosen.is_string()) weights[chosen.get<std::string>()] = 1;
  if (chosen.is_object())
    for (const auto& [name, weight] : chosen.items()) weights[name] = weight.is_number() ? weight.get<double>() : 0;
  const auto usable = [](const auto& entry) { return between(1e-9, 1e12).admit(entry.second); };
  if (weights.empty() || !std::ranges::all_of(weights, usable))
    table.refuse("data", "expected a name, or names with positive weights, found " + quoted_value(toml_value(chosen)),
                 "write `data = \"train\"` or `data = { digits = 3, clothes = 1 }`");
  std::erase_if(weights, [&](const auto& entry) { return !check_data_set(table, entry.first, data); });
  return weights;
}

std::int64_t read_batch_size(const section& table, std::int64_t replicas) {
  const auto per_device =
      table.maybe<std::int64_t>({"batch_size_per_device", may_change::never_for_the_data}, batch_rows);
  const std::int64_t total = table.when(!per_device, "no `batch_size_per_device`: the two keys say the same thing")
                                 .value<std::int64_t>({"batch_size", may_change::never_for_the_data}, 64, batch_rows);
  if (per_device) return *per_device * replicas;
  if (total % replicas != 0)
    table.refuse("batch_size", fmt::format("{} rows cannot be shared evenly among {} ranks", total, replicas),
                 fmt::format("use a multiple of {}, or `batch_size_per_device`", replicas));
  return total;
}

batching_config read_batching(const section& table, const data_configs& data) {
  batching_config batching;
  batching.data = read_training_data(table, data);
  if (!table.has("max_steps") && !table.has("max_epochs"))
    table.refuse("max_steps", "training has no end", "add `max_steps = 5000` or `max_epochs = 3` to [train]");
  batching.batch_size = read_batch_size(table, table.value<std::int64_t>(replicas_key(table), 1, between(1, 4096)));
  batching.update_frequency =
      table.value({"update_frequency", may_change::never_for_the_data}, batching.update_frequency, between(1, 1 << 20));
  batching.shuffle = table.value({"shuffle", may_change::never_for_the_data}, batching.shuffle);
  batching.drop_last = table.value({"drop_last", may_change::never_for_the_data}, batching.drop_last);
  batching.precision =
      table.choice({"precision", may_change::never("it decides what a checkpoint holds")}, {"fp32", "bf16", "fp16"});
  return batching;
}

scoring_config read_scoring(const section& table, const job_id& job, const data_configs& data) {
  scoring_config scoring;
  scoring.data = table.dependent({"data", may_change::in_a_fork}, table.name());
  check_data_set(table, scoring.data, data);
  scoring.batch_size = table.value({"batch_size", may_change::in_a_fork}, scoring.batch_size, batch_rows);
  scoring.max_batches = table.maybe<std::int64_t>({"max_batches", may_change::in_a_fork}, batch_rows);
  if (job.decodes())
    scoring.beam_size = table.value<std::int64_t>({"beam_size", may_change::in_a_fork}, 4, between(1, 1024));
  return scoring;
}

void check_heads(const section& root, const torch_config& config) {
  std::set<std::string> trained;
  for (const auto& [name, weight] : config.batching.data) trained.insert(config.data.at(name).head);
  if (trained.empty()) return;
  const std::vector<std::string> named{trained.upper_bound(""), trained.end()};
  for (const section& table : root.named_tables("data")) {
    const data_config& set = config.data.at(table.name());
    if (set.holdout) continue;
    if (set.head.empty() && !named.empty()) {
      table.refuse("head", "in a multi-task run every data set has a head", "add `head = \"" + named.front() + "\"`");
    } else if (!trained.contains(set.head)) {
      table.refuse("head", "nothing trains the head " + quoted_value(set.head), suggestion(set.head, named));
    }
  }
}

}  // namespace

torch_config read_torch_config(const section& root) {
  torch_config config;
  config.task = read_task(root);
  config.data = read_data(root, config.task);
  config.batching = read_batching(root.table("train"), config.data);
  check_heads(root, config);
  config.optimizer = read_optimizer(root);
  for (const auto& [job, table] : scorer_tables(root)) config.scoring[job] = read_scoring(table, job, config.data);
  return config;
}

}  // namespace troupe
