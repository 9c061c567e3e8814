#include "runtime/core/config/supervision_config.hpp"

#include <fmt/format.h>

#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

placement read_placement(const section& table, const std::string& default_device, std::int64_t default_threads) {
  placement place;
  place.device = table.value({"device", may_change::freely}, default_device);
  if (place.device != default_device && !is_device(place.device))
    table.refuse("device", quoted_value(place.device) + " is not a device", R"(write "cpu", "cuda" or "cuda:1")");
  place.threads =
      table.derived<std::int64_t>({"threads", may_change::freely}, default_threads, between(1, 1024)).value_or(1);
  place.node = table.maybe<std::string>({"node", may_change::freely}).value_or("");
  return place;
}

/// A scorer that shares a core with the trainer holds up all of its threads, but one with a core of its own leaves it
/// idle between checkpoints. So scorers get up to a quarter of the cores. Few models gain from more than eight threads.
std::int64_t default_trainer_threads(std::int64_t cores, std::int64_t scorers) {
  return std::clamp<std::int64_t>(cores - std::min(scorers, cores / 4), 1, 8);
}

train_config read_train(const section& table, const supervision_defaults& defaults, std::int64_t default_threads) {
  train_config train;
  train.max_steps = table.maybe<std::int64_t>({"max_steps", may_change::upward}, step_count);
  train.max_epochs =
      table.maybe<double>({"max_epochs", may_change::upward}, {.low = 0, .high = 1e9, .high_allowed = true});
  train.distributed = defaults.is_script && (table.has("replicas") || defaults.replicas);
  // The default is left out of a script's resolved config, where it would pass for written.
  train.replicas = table.when(!defaults.is_script || train.distributed, "")
                       .value(replicas_key(table), defaults.replicas.value_or(1), between(1, 4096));
  train.gpus = table.when(defaults.is_script, "a script")
                   .maybe<std::int64_t>({"gpus", may_change::freely}, between(1, 64))
                   .value_or(1);
  train.log_every = table.value({"log_every", may_change::freely}, train.log_every, step_count);
  train.deterministic = table.value({"deterministic", may_change::in_a_fork}, train.deterministic);
  train.place = read_placement(table, defaults.device,
                               defaults.threads.value_or(std::max<std::int64_t>(1, default_threads / train.replicas)));
  return train;
}

template <class T>
std::optional<T> with_default(const section& table, const setting& key, std::optional<T> fallback, bounds limits) {
  return fallback ? table.value(key, *fallback, limits) : table.maybe<T>(key, limits);
}

checkpoint_config read_checkpoint(const section& table, const supervision_defaults& defaults) {
  checkpoint_config checkpoint;
  checkpoint.every_steps =
      with_default(table, {"every_steps", may_change::in_a_fork}, defaults.every_steps, step_count);
  checkpoint.at_steps = table.value({"at_steps", may_change::in_a_fork}, checkpoint.at_steps, step_count);
  checkpoint.every_secs = with_default(table, {"every_secs", may_change::freely}, defaults.every_secs, above(0));
  if (defaults.is_script) checkpoint.in_memory = table.value({"in_memory", may_change::freely}, defaults.can_restore);
  const json* given = table.any({"keep", may_change::freely}, "whole number or \"all\"", "3");
  const json keep = given != nullptr ? *given : json(3);
  checkpoint.keep = whole_number(keep);
  if (keep != "all" && checkpoint.keep.value_or(0) < 1)
    table.refuse("keep", "expected a whole number of at least 1, or \"all\", found " + quoted_value(toml_value(keep)),
                 "write, for example, `keep = 3`");
  table.record("keep", checkpoint.keep ? json(*checkpoint.keep) : keep);
  return checkpoint;
}

scorer_config read_scorer(const section& whole, const supervision_defaults& defaults) {
  scorer_config scorer;
  scorer.in_trainer = whole.when(defaults.is_script, "a script").value({"inline", may_change::in_a_fork}, false);
  const section table = whole.when(!scorer.in_trainer, "a job that is not inline");
  scorer.latest_only = table.choice({"mode", may_change::in_a_fork}, {"every", "latest"}) == "latest";
  scorer.max_backlog = table.value({"max_backlog", may_change::in_a_fork}, scorer.max_backlog, between(1, 10'000));
  scorer.start_delay_secs =
      table.value({"start_delay_secs", may_change::in_a_fork}, scorer.start_delay_secs, at_least(0));
  scorer.throttle_secs = table.value({"throttle_secs", may_change::in_a_fork}, scorer.throttle_secs, at_least(0));
  scorer.place = read_placement(table, defaults.device, 1);
  return scorer;
}

/// "valid_loss" and "top5_accuracy" count too.
bool has_word(const std::string& metric, std::initializer_list<const char*> words) {
  std::string name = lowercase(metric);
  std::ranges::replace_if(name, [](char letter) { return std::isalnum(static_cast<unsigned char>(letter)) == 0; }, '_');
  const std::vector<std::string> parts = split(name, '_');
  return std::ranges::any_of(words, [&](const char* word) { return std::ranges::count(parts, word) > 0; });
}

std::optional<std::string> usual_goal(const std::string& metric) {
  const bool gain = has_word(metric, {"accuracy", "acc", "f1", "auroc", "auc", "auprc", "precision", "recall", "bleu",
                                      "rouge", "iou", "miou", "dice", "psnr", "ssim", "r2", "reward", "return"});
  const bool cost =
      has_word(metric, {"loss", "error", "mse", "rmse", "mae", "nll", "perplexity", "ppl", "wer", "cer", "fid"});
  if (gain == cost) return std::nullopt;
  return gain ? "max" : "min";
}

std::optional<std::string> built_in_goal(const std::string& metric) {
  if (metric == "accuracy") return "max";
  for (const char* error : {"loss", "mse", "mae", "token_error_rate", "sequence_error_rate"})
    if (metric == error) return "min";
  return std::nullopt;
}

std::int64_t count_evalers(const supervision_config& config) {
  return std::ranges::count_if(config.scorers, [](const auto& scorer) { return !scorer.first.decodes(); });
}

std::optional<std::string> default_objective(const supervision_config& config, const supervision_defaults& defaults) {
  if (defaults.objective) return defaults.objective->name();
  if (defaults.judge) return defaults.judge->text() + "/loss";
  if (count_evalers(config) == 1) return config.scorers.rbegin()->first.text() + "/loss";
  return std::nullopt;
}

std::optional<objective_config> read_objective(const section& table, const supervision_config& config,
                                               const supervision_defaults& defaults, const json* previous) {
  const auto name = table.derived<std::string>({"metric", may_change::if_new}, default_objective(config, defaults));
  const std::size_t slash = name ? name->find('/') : std::string::npos;
  const std::string metric = slash == std::string::npos ? "" : name->substr(slash + 1);
  // The stored goal is that of the stored metric.
  const std::optional<objective_config> before = previous != nullptr ? objective_in(*previous) : std::nullopt;
  std::optional<std::string> goal = defaults.is_script ? usual_goal(metric) : built_in_goal(metric);
  if (defaults.objective && defaults.objective->name() == name) goal = defaults.objective->maximise ? "max" : "min";
  if (before && before->name() == name) goal = before->maximise ? "max" : "min";
  const section with_metric = table.when(name.has_value() || !defaults.scorers_known, "a `metric`");
  goal = goal ? with_metric.dependent({"goal", may_change::if_new}, *goal)
              : with_metric.maybe<std::string>({"goal", may_change::if_new});
  const std::string example = config.scorers.empty() ? "evaler.NAME" : config.scorers.rbegin()->first.text();
  if (!name) {
    if (count_evalers(config) > 1 && defaults.scorers_known)
      table.refuse("metric", "with several evalers, troupe has to be told what \"best\" means",
                   fmt::format("add [objective] with `metric = \"{}/loss\"`", example));
    return std::nullopt;
  }
  const std::string job = name->substr(0, slash);
  std::vector<std::string> jobs;
  jobs.reserve(config.scorers.size() + defaults.reporters.size());
  for (const auto& [known, scorer] : config.scorers) jobs.push_back(known.text());
  for (const job_id& known : defaults.reporters) jobs.push_back(known.text());
  if (metric.empty()) {
    table.refuse("metric", "expected JOB/METRIC, found " + quoted_value(*name),
                 fmt::format("write, for example, `metric = \"{}/loss\"`", example));
  } else if ((!defaults.scorers_known || table.check_among("metric", job, jobs)) && !goal) {
    table.refuse("goal", "troupe does not know which way is better for " + quoted_value(metric),
                 R"(add `goal = "max"` or `goal = "min"`)");
  }
  if (goal) table.check_among("goal", *goal, {"max", "min"});
  return objective_config{.job = job_id::parse(job).value_or(job_id{}), .metric = metric, .maximise = goal == "max"};
}

std::optional<early_stop_config> read_early_stop(const section& whole, bool has_objective) {
  const section table = whole.when(whole.present(), "[early_stop]");
  const early_stop_config rule{
      .window = table.required<std::int64_t>({"window", may_change::freely}, "1000", at_least(0)),
      .tolerance = table.value({"tolerance", may_change::freely}, 0.0, at_least(0)),
      .min_steps = table.value<std::int64_t>({"min_steps", may_change::freely}, 0, at_least(0))};
  if (!whole.present()) return std::nullopt;
  if (!has_objective)
    table.refuse("window", "there is no objective to watch", "add an [evaler.NAME], or an [objective]");
  return rule;
}

recovery_config read_recovery(const section& table) {
  recovery_config recovery;
  recovery.loss_upper_bound =
      table.value({"loss_upper_bound", may_change::freely}, recovery.loss_upper_bound, {.high_allowed = true});
  recovery.begin_steps = table.value({"begin_steps", may_change::freely}, recovery.begin_steps, at_least(0));
  recovery.max_trials = table.value({"max_trials", may_change::freely}, recovery.max_trials, between(0, 10'000));
  recovery.max_restarts = table.value({"max_restarts", may_change::freely}, recovery.max_restarts, at_least(0));
  recovery.hang_timeout_secs =
      table.value({"hang_timeout_secs", may_change::freely}, recovery.hang_timeout_secs, at_least(0.1));
  recovery.spike_factor = table.maybe<double>({"spike_factor", may_change::freely}, above(1));
  const section spikes = table.when(recovery.spike_factor.has_value(), "a spike_factor");
  recovery.spike_steps = spikes.value({"spike_steps", may_change::freely}, recovery.spike_steps, between(1, 10'000));
  recovery.spike_window = spikes.value({"spike_window", may_change::freely}, recovery.spike_window, between(1, 10'000));
  recovery.skip_batches = table.value({"skip_batches", may_change::freely}, recovery.skip_batches, between(0, 1e9));
  recovery.rate_factor = table.value({"rate_factor", may_change::freely}, recovery.rate_factor,
                                     {.low = 0, .high = 1, .high_allowed = true});
  recovery.max_depth = table.value({"max_depth", may_change::freely}, recovery.max_depth, between(1, 1000));
  recovery.autopsy_secs = table.value({"autopsy_secs", may_change::freely}, recovery.autopsy_secs, at_least(0));
  return recovery;
}

template <class... Bodies>
std::vector<std::string> event_names(const std::variant<events::unknown, Bodies...>& /*any*/) {
  return {std::string{type_name<Bodies>()}...};
}

hook_config read_hook(const section& table) {
  hook_config hook;
  hook.on = table.required<std::string>({"on", may_change::freely}, "\"trial_ended\"");
  table.check_among("on", hook.on, event_names(event_body{}));
  hook.command =
      table.required<std::vector<std::string>>({"command", may_change::freely}, R"(["notify-send", "done"])");
  if (hook.command.empty()) table.refuse("command", "this list is empty", "name a program, then its arguments");
  hook.directory = table.file({"directory", may_change::freely});
  if (hook.directory.empty()) table.record("directory", hook.directory = table.absolute("directory", "."));
  hook.timeout_secs = table.value({"timeout_secs", may_change::freely}, hook.timeout_secs, above(0));
  return hook;
}

}  // namespace

setting replicas_key(const section& train) {
  // With a size for each device, other replicas make other batches.
  return {"replicas", train.has("batch_size_per_device") ? may_change::never_for_the_data : may_change::freely};
}

bool is_device(const std::string& device) {
  if (device == "cpu" || device == "cuda") return true;
  return device.starts_with("cuda:") && device.size() > 5 && device.size() < 8 &&
         device.find_first_not_of("0123456789", 5) == std::string::npos;
}

std::optional<objective_config> objective_in(const json& resolved) {
  const json* metric = find_key(resolved, {"objective", "metric"});
  if (metric == nullptr || !metric->is_string()) return std::nullopt;
  const auto name = metric->get<std::string>();
  const std::optional<job_id> job = job_id::parse(name.substr(0, name.find('/')));
  if (!job) return std::nullopt;
  return objective_config{*job, name.substr(name.find('/') + 1), resolved["objective"].value("goal", json{}) == "max"};
}

std::vector<job_id> supervision_config::jobs() const {
  std::vector<job_id> all{trainer_job};
  for (const auto& [job, scorer] : scorers) all.push_back(job);
  return all;
}

std::vector<std::pair<job_id, section>> scorer_tables(const section& root) {
  std::vector<std::pair<job_id, section>> tables;
  for (const job_role role : {job_role::evaler, job_role::decoder})
    for (const section& table : root.named_tables({std::string{name_of(role)}, may_change::if_new}))
      tables.emplace_back(job_id{role, table.name()}, table);
  return tables;
}

supervision_config read_supervision(const section& root, const supervision_defaults& defaults, int cores,
                                    const json* previous) {
  const std::vector<std::pair<job_id, section>> scorers = scorer_tables(root);
  supervision_config config;
  // A script's trainer has its threads before it has said which scorers there are.
  config.train = read_train(root.table("train"), defaults,
                            default_trainer_threads(cores, defaults.is_script ? 1 : std::ssize(scorers)));
  config.checkpoint = read_checkpoint(root.table("checkpoint"), defaults);
  for (const auto& [job, table] : scorers) config.scorers[job] = read_scorer(table, defaults);
  config.objective = read_objective(root.table("objective"), config, defaults, previous);
  config.early_stop = read_early_stop(root.table("early_stop"),
                                      config.objective || count_evalers(config) > 1 || !defaults.scorers_known);
  config.recovery = read_recovery(root.table("recovery"));
  config.keep_latest =
      root.table("export").value({"keep_latest", may_change::freely}, config.keep_latest, between(0, 10'000));
  for (const section& table : root.table_list({"hook", may_change::freely})) config.hooks.push_back(read_hook(table));
  return config;
}

}  // namespace troupe
