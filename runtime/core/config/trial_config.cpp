#include "runtime/core/config/trial_config.hpp"

#include <fmt/format.h>

#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

// Far beyond any real run, and low enough that steps times batches cannot overflow.
constexpr bounds step_count = between(1, 1e12);
constexpr bounds batch_rows = between(1, 1 << 30);

placement read_placement(const section& table, std::int64_t default_threads) {
  placement place;
  place.device = table.value("device", place.device);
  if (!is_device(place.device))
    table.refuse("device", quoted_value(place.device) + " is not a device", R"(write "cpu", "cuda" or "cuda:1")");
  place.threads = table.derived<std::int64_t>("threads", default_threads, between(1, 1024)).value_or(1);
  place.node = table.maybe<std::string>("node").value_or("");
  return place;
}

/// A scorer that shares a core with the trainer holds up all of its threads, but one with a core of its own leaves it
/// idle between checkpoints. So scorers get up to a quarter of the cores. Few models gain from more than eight threads.
std::int64_t default_trainer_threads(std::int64_t cores, std::int64_t scorers) {
  return std::clamp<std::int64_t>(cores - std::min(scorers, cores / 4), 1, 8);
}

bool check_data_set(const section& table, const std::string& name, const data_configs& data) {
  if (data.contains(name)) return true;
  table.refuse("data", "there is no data set " + quoted_value(name),
               table.has("data") && !data.empty() ? suggestion(name, keys_of(data))
                                                  : fmt::format("add [data.{}], or name another with `data`", name));
  return false;
}

std::map<std::string, double> read_training_data(const section& table, const data_configs& data) {
  const json* given = table.any("data", "text or table", "\"train\"");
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
  const auto per_device = table.maybe<std::int64_t>("batch_size_per_device", batch_rows);
  const std::int64_t total = table.when(!per_device, "no `batch_size_per_device`: the two keys say the same thing")
                                 .value<std::int64_t>("batch_size", 64, batch_rows);
  if (per_device) return *per_device * replicas;
  if (total % replicas != 0)
    table.refuse("batch_size", fmt::format("{} rows cannot be shared evenly among {} replicas", total, replicas),
                 fmt::format("use a multiple of {}, or `batch_size_per_device`", replicas));
  return total;
}

train_config read_train(const section& table, const data_configs& data, std::int64_t default_threads) {
  train_config train;
  train.data = read_training_data(table, data);
  train.max_steps = table.maybe<std::int64_t>("max_steps", step_count);
  train.max_epochs = table.maybe<double>("max_epochs", {.low = 0, .high = 1e9, .high_allowed = true});
  if (!table.has("max_steps") && !table.has("max_epochs"))
    table.refuse("max_steps", "training has no end", "add `max_steps = 5000` or `max_epochs = 3` to [train]");
  train.replicas = table.value("replicas", train.replicas, between(1, 4096));
  train.batch_size = read_batch_size(table, train.replicas);
  train.update_frequency = table.value("update_frequency", train.update_frequency, between(1, 1 << 20));
  train.shuffle = table.value("shuffle", train.shuffle);
  train.drop_last = table.value("drop_last", train.drop_last);
  train.log_every = table.value("log_every", train.log_every, step_count);
  train.precision = table.choice("precision", {"fp32", "bf16", "fp16"});
  train.deterministic = table.value("deterministic", train.deterministic);
  train.place = read_placement(table, std::max<std::int64_t>(1, default_threads / train.replicas));
  return train;
}

checkpoint_config read_checkpoint(const section& table) {
  checkpoint_config checkpoint;
  checkpoint.every_steps = table.value("every_steps", checkpoint.every_steps, step_count);
  checkpoint.at_steps = table.value("at_steps", checkpoint.at_steps, step_count);
  checkpoint.every_secs = table.maybe<double>("every_secs", above(0));
  const json* given = table.any("keep", "whole number or \"all\"", "3");
  const json keep = given != nullptr ? *given : json(3);
  checkpoint.keep = whole_number(keep);
  if (keep != "all" && checkpoint.keep.value_or(0) < 1)
    table.refuse("keep", "expected a whole number of at least 1, or \"all\", found " + quoted_value(toml_value(keep)),
                 "write, for example, `keep = 3`");
  table.record("keep", checkpoint.keep ? json(*checkpoint.keep) : keep);
  return checkpoint;
}

scorer_config read_scorer(const section& table, bool decodes, const trial_config& config) {
  scorer_config scorer{.decodes = decodes};
  scorer.data = table.dependent("data", table.name());
  check_data_set(table, scorer.data, config.data);
  scorer.latest_only = table.choice("mode", {"every", "latest"}) == "latest";
  scorer.batch_size = table.value("batch_size", scorer.batch_size, batch_rows);
  scorer.max_backlog = table.value("max_backlog", scorer.max_backlog, between(1, 10'000));
  scorer.max_batches = table.maybe<std::int64_t>("max_batches", batch_rows);
  scorer.start_delay_secs = table.value("start_delay_secs", scorer.start_delay_secs, at_least(0));
  scorer.throttle_secs = table.value("throttle_secs", scorer.throttle_secs, at_least(0));
  if (decodes) scorer.beam_size = table.value<std::int64_t>("beam_size", 4, between(1, 1024));
  scorer.place = read_placement(table, 1);
  return scorer;
}

void check_heads(const section& root, const trial_config& config) {
  std::set<std::string> trained;
  for (const auto& [name, weight] : config.train.data) trained.insert(config.data.at(name).head);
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

std::optional<std::string> built_in_goal(const std::string& metric) {
  if (metric == "accuracy") return "max";
  for (const char* error : {"loss", "mse", "mae", "token_error_rate", "sequence_error_rate"})
    if (metric == error) return "min";
  return std::nullopt;
}

std::optional<objective_config> read_objective(const section& table, const trial_config& config) {
  std::vector<std::string> evalers;
  for (const auto& [job, scorer] : config.scorers)
    if (!scorer.decodes) evalers.push_back(job);
  const auto sole_loss = evalers.size() == 1 ? std::optional{evalers.front() + "/loss"} : std::nullopt;
  const auto name = table.derived<std::string>("metric", sole_loss);
  const std::size_t slash = name ? name->find('/') : std::string::npos;
  const std::string metric = slash == std::string::npos ? "" : name->substr(slash + 1);
  const auto goal = table.when(name.has_value(), "a `metric`").derived<std::string>("goal", built_in_goal(metric));
  const std::string example = config.scorers.empty() ? "evaler.NAME" : config.scorers.rbegin()->first;
  if (!name) {
    if (evalers.size() > 1)
      table.refuse("metric", "with several evalers, troupe has to be told what \"best\" means",
                   fmt::format("add [objective] with `metric = \"{}/loss\"`", example));
    return std::nullopt;
  }
  if (metric.empty()) {
    table.refuse("metric", "expected JOB/METRIC, found " + quoted_value(*name),
                 fmt::format("write, for example, `metric = \"{}/loss\"`", example));
  } else if (table.check_among("metric", name->substr(0, slash), keys_of(config.scorers)) && !goal) {
    table.refuse("goal", "troupe does not know which way is better for " + quoted_value(metric),
                 R"(add `goal = "max"` or `goal = "min"`)");
  }
  if (goal) table.check_among("goal", *goal, {"max", "min"});
  return objective_config{.job = name->substr(0, slash), .metric = metric, .maximise = goal == "max"};
}

std::optional<early_stop_config> read_early_stop(const section& whole, bool has_objective) {
  const section table = whole.when(whole.present(), "[early_stop]");
  const early_stop_config rule{.window = table.required<std::int64_t>("window", "1000", at_least(0)),
                               .tolerance = table.value("tolerance", 0.0, at_least(0)),
                               .min_steps = table.value<std::int64_t>("min_steps", 0, at_least(0))};
  if (!whole.present()) return std::nullopt;
  if (!has_objective)
    table.refuse("window", "there is no objective to watch", "add an [evaler.NAME], or an [objective]");
  return rule;
}

recovery_config read_recovery(const section& table) {
  recovery_config recovery;
  recovery.loss_upper_bound = table.value("loss_upper_bound", recovery.loss_upper_bound, {.high_allowed = true});
  recovery.begin_steps = table.value("begin_steps", recovery.begin_steps, at_least(0));
  recovery.max_trials = table.value("max_trials", recovery.max_trials, between(0, 10'000));
  recovery.max_restarts = table.value("max_restarts", recovery.max_restarts, at_least(0));
  recovery.hang_timeout_secs = table.value("hang_timeout_secs", recovery.hang_timeout_secs, at_least(0.1));
  return recovery;
}

template <class... Bodies>
std::vector<std::string> event_names(const std::variant<events::unknown, Bodies...>& /*any*/) {
  return {std::string{type_name<Bodies>()}...};
}

hook_config read_hook(const section& table) {
  hook_config hook;
  hook.on = table.required<std::string>("on", "\"trial_ended\"");
  table.check_among("on", hook.on, event_names(event_body{}));
  hook.command = table.required<std::vector<std::string>>("command", R"(["notify-send", "done"])");
  if (hook.command.empty()) table.refuse("command", "this list is empty", "name a program, then its arguments");
  hook.directory = table.file("directory");
  if (hook.directory.empty()) table.record("directory", hook.directory = table.absolute("directory", "."));
  hook.timeout_secs = table.value("timeout_secs", hook.timeout_secs, above(0));
  return hook;
}

}  // namespace

bool is_device(const std::string& device) {
  if (device == "cpu" || device == "cuda") return true;
  return device.starts_with("cuda:") && device.size() > 5 && device.size() < 8 &&
         device.find_first_not_of("0123456789", 5) == std::string::npos;
}

std::vector<std::string> trial_config::jobs() const {
  std::vector<std::string> names = keys_of(scorers);
  names.emplace(names.begin(), trainer_job);
  return names;
}

trial_config parse_trial_config(const config_document& document, const parse_options& options) {
  config_reader reader{document, options.previous, options.catalogue};
  const section root{reader};
  const std::vector<section> evalers = root.named_tables("evaler");
  const std::vector<section> decoders = root.named_tables("decoder");
  // Read elsewhere, but offered here so that a slip for it gets a suggestion.
  root.table("sweep");

  trial_config config;
  config.seed = root.value("seed", config.seed);
  config.task = read_task(root);
  config.data = read_data(root, config.task);
  config.train = read_train(root.table("train"), config.data,
                            default_trainer_threads(options.cores, std::ssize(evalers) + std::ssize(decoders)));
  check_heads(root, config);
  config.optimizer = read_optimizer(root);
  config.checkpoint = read_checkpoint(root.table("checkpoint"));
  for (const section& table : evalers) config.scorers["evaler." + table.name()] = read_scorer(table, false, config);
  for (const section& table : decoders) config.scorers["decoder." + table.name()] = read_scorer(table, true, config);
  config.objective = read_objective(root.table("objective"), config);
  config.early_stop = read_early_stop(root.table("early_stop"), config.objective || evalers.size() > 1);
  config.recovery = read_recovery(root.table("recovery"));
  config.keep_latest = root.table("export").value("keep_latest", config.keep_latest, between(0, 10'000));
  for (const section& table : root.table_list("hook")) config.hooks.push_back(read_hook(table));
  config.resolved = reader.finish();
  return config;
}

trial_config parse_trial_config(std::string_view toml) {
  return parse_trial_config(config_document::parse(toml, "config.toml"));
}

}  // namespace troupe
