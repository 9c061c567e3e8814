#include "runtime/core/config/optimizer_config.hpp"

#include <fmt/format.h>

#include "runtime/core/base/text.hpp"
#include "runtime/core/config/reader.hpp"

namespace troupe {
namespace {

/// A parameter's default also gives its shape: a flag, a number, or the pair `betas`.
struct optimizer_kind {
  std::string name;
  double learning_rate;
  json defaults;
};

const std::vector<optimizer_kind>& optimizer_kinds() {
  const auto adam = [](double weight_decay) -> json {
    return {{"betas", {0.9, 0.999}},
            {"eps", 1e-8},
            {"weight_decay", weight_decay},
            {"amsgrad", false},
            {"maximize", false}};
  };
  const auto with_decoupling = [](json defaults) {
    defaults["decoupled_weight_decay"] = false;
    return defaults;
  };
  static const std::vector<optimizer_kind> kinds{
      {"adam", 1e-3, with_decoupling(adam(0.0))},
      {"adamw", 1e-3, adam(1e-2)},
      {"sgd",
       1e-3,
       {{"momentum", 0.0}, {"dampening", 0.0}, {"weight_decay", 0.0}, {"nesterov", false}, {"maximize", false}}},
      {"rmsprop",
       1e-2,
       {{"alpha", 0.99},
        {"eps", 1e-8},
        {"weight_decay", 0.0},
        {"momentum", 0.0},
        {"centered", false},
        {"maximize", false}}},
      {"adagrad",
       1e-2,
       {{"lr_decay", 0.0},
        {"weight_decay", 0.0},
        {"initial_accumulator_value", 0.0},
        {"eps", 1e-10},
        {"maximize", false}}},
      {"adadelta", 1.0, {{"rho", 0.9}, {"eps", 1e-6}, {"weight_decay", 0.0}, {"maximize", false}}},
  };
  return kinds;
}

const optimizer_kind& kind_named(const std::string& name) {
  return *std::ranges::find(optimizer_kinds(), name, &optimizer_kind::name);
}

json all_params(const update_rule& rule) {
  json params = kind_named(rule.name).defaults;
  for (auto [key, value] : params.items()) {
    if (value.is_array()) {
      value = {rule.param("beta1"), rule.param("beta2")};
    } else {
      value = value.is_boolean() ? json(rule.param(key) != 0) : json(rule.param(key));
    }
  }
  return params;
}

/// Refuses TensorFlow's names rather than translating them, because its formulas give other numbers.
std::string checked_name(const section& table, const std::string& name, const std::string& fallback) {
  std::string plain = lowercase(name);
  if (plain.ends_with("optimizer")) plain.resize(plain.size() - std::string_view{"optimizer"}.size());
  if (plain == "gradientdescent" || plain == "momentum") plain = "sgd";
  if (plain != name && std::ranges::count(optimizer_names(), plain) > 0) {
    table.refuse("name", quoted_value(name) + " is not known: optimizers have PyTorch's formulas and lower-case names",
                 fmt::format("write `name = \"{}\"`", plain));
    return plain;
  }
  return table.check_among("name", name, optimizer_names()) ? name : fallback;
}

std::string fix_for_param(const std::string& key, const optimizer_kind& kind) {
  static const std::multimap<std::string, std::string> elsewhere{
      {"decay", "alpha"}, {"decay", "rho"},   {"decay", "lr_decay"}, {"rho", "alpha"},    {"epsilon", "eps"},
      {"beta1", "betas"}, {"beta2", "betas"}, {"beta_1", "betas"},   {"beta_2", "betas"}, {"use_nesterov", "nesterov"}};
  if (key == "lr" || key == "learning_rate") return "write `learning_rate` in [optimizer] itself";
  for (auto [entry, end] = elsewhere.equal_range(key); entry != end; ++entry)
    if (kind.defaults.contains(entry->second)) return fmt::format("use PyTorch's `{}`", entry->second);
  return suggestion(key, keys_of(kind.defaults.get_ref<const json::object_t&>()));
}

/// Returns what was expected if `value` will not do.
std::string read_param(const std::string& key, const json& value, const json& fallback, optimizer_params& params) {
  const auto within = [](const json& number, bounds limits) {
    return number.is_number() && limits.admit(number.get<double>());
  };
  if (fallback.is_boolean()) {
    if (!value.is_boolean()) return "true or false";
    params[key] = value.get<bool>() ? 1 : 0;
  } else if (fallback.is_array()) {
    if (!value.is_array() || value.size() != 2 || !within(value[0], below_one) || !within(value[1], below_one))
      return "two numbers" + below_one.text();
    params["beta1"] = value[0].get<double>();
    params["beta2"] = value[1].get<double>();
  } else {
    const bounds limits = key == "rho" || key == "alpha" || key == "dampening" ? between(0, 1) : at_least(0);
    if (!within(value, limits)) return "a number" + limits.text();
    params[key] = value.get<double>();
  }
  return {};
}

std::optional<optimizer_params> read_params(const section& table, const std::string& name) {
  const json* given = table.any({"params", may_change::in_a_fork}, "table");
  if (given == nullptr) return std::nullopt;
  const section inner = table.table("params");
  update_rule rule{.name = name};
  if (!given->is_object()) return rule.params;
  const optimizer_kind& kind = kind_named(name);
  for (const auto& [key, value] : given->items()) {
    if (!kind.defaults.contains(key)) {
      inner.refuse(key, fmt::format("{} has no such parameter", name), fix_for_param(key, kind));
    } else if (const auto expected = read_param(key, value, kind.defaults[key], rule.params); !expected.empty()) {
      inner.refuse(key, fmt::format("expected {}, found {}", expected, quoted_value(toml_value(value))),
                   fmt::format("write, for example, `{} = {}`", key, toml_value(kind.defaults[key])));
    }
  }
  if (name == "sgd" && rule.param("nesterov") != 0 && (rule.param("momentum") == 0 || rule.param("dampening") != 0))
    inner.refuse("nesterov", "Nesterov needs momentum and no dampening", "add `momentum = 0.9`");
  table.record("params", all_params(rule));
  return rule.params;
}

schedule_config read_schedule(const section& table) {
  schedule_config schedule;
  const std::string& kind = schedule.kind =
      table.choice({"kind", may_change::in_a_fork},
                   {"constant", "multi_step", "exponential", "polynomial", "cosine", "inverse_sqrt"});
  schedule.warmup_steps = table.value<std::int64_t>({"warmup_steps", may_change::in_a_fork}, 0, at_least(0));
  if (kind == "inverse_sqrt" && schedule.warmup_steps == 0)
    table.refuse("warmup_steps", "inverse_sqrt needs a warm-up", "add `warmup_steps = 100`");
  schedule.milestones =
      table.when(kind == "multi_step", "a multi_step schedule")
          .required<std::vector<std::int64_t>>({"milestones", may_change::in_a_fork}, "[1000, 2000]", at_least(0));
  schedule.factor = table.when(kind == "multi_step" || kind == "exponential", "a multi_step or exponential schedule")
                        .value({"factor", may_change::in_a_fork}, 0.1, above(0));
  schedule.staircase =
      table.when(kind == "exponential", "an exponential schedule").value({"staircase", may_change::in_a_fork}, false);
  schedule.power =
      table.when(kind == "polynomial", "a polynomial schedule").value({"power", may_change::in_a_fork}, 1.0, above(0));
  schedule.end_rate = table.when(kind == "polynomial" || kind == "cosine", "a polynomial or cosine schedule")
                          .value({"end_rate", may_change::in_a_fork}, 0.0, at_least(0));
  // Last, because that is where it is added once the length of the run is known.
  schedule.decay_steps = table.when(schedule.decays(), "an exponential, polynomial or cosine schedule")
                             .derived<std::int64_t>({"decay_steps", may_change::in_a_fork}, std::nullopt, at_least(1));
  return schedule;
}

optimizer_group read_group(const section& table, const update_rule& global) {
  if (table.has("learning_rate"))
    table.refuse("learning_rate", "a group has no rate of its own", "use `learning_rate_multiplier`");
  if (table.has("schedule")) table.refuse("schedule", "all groups follow one schedule", "move it to [optimizer]");
  optimizer_group group{.name = table.name()};
  group.match = table.required<std::vector<std::string>>({"match", may_change::in_a_fork}, "[\"fc0.*\"]");
  if (group.match.empty()) table.refuse("match", "this list is empty", "add a pattern such as \"fc0.*\"");
  group_overrides own;
  own.learning_rate_multiplier = table.value({"learning_rate_multiplier", may_change::in_a_fork}, 1.0, at_least(0));
  if (const auto name = table.maybe<std::string>({"name", may_change::never("another optimizer keeps other state")}))
    own.name = checked_name(table, *name, global.name);
  own.params = read_params(table, own.name.value_or(global.name));
  own.gradient_clip = table.maybe<double>({"gradient_clip", may_change::in_a_fork}, {.low = 0, .high_allowed = true});
  own.gradient_noise_std = table.maybe<double>({"gradient_noise_std", may_change::in_a_fork}, at_least(0));
  own.l1 = table.maybe<double>({"l1", may_change::in_a_fork}, at_least(0));
  own.l2 = table.maybe<double>({"l2", may_change::in_a_fork}, at_least(0));
  own.decouple_regularization = table.maybe<bool>({"decouple_regularization", may_change::in_a_fork});
  group.rule = merge(global, own);
  return group;
}

}  // namespace

double update_rule::param(const std::string& key) const {
  if (const auto given = params.find(key); given != params.end()) return given->second;
  const json& defaults = kind_named(name).defaults;
  if (key == "beta1" || key == "beta2") return defaults.at("betas").at(key == "beta1" ? 0 : 1).get<double>();
  const json& value = defaults.at(key);
  return value.is_boolean() ? static_cast<double>(value.get<bool>()) : value.get<double>();
}

update_rule merge(const update_rule& global, const group_overrides& group) {
  return {
      .name = group.name.value_or(global.name),
      .params = group.params.value_or(group.name ? optimizer_params{} : global.params),
      .learning_rate_multiplier = group.learning_rate_multiplier,
      .gradient_clip = group.gradient_clip ? group.gradient_clip : global.gradient_clip,
      .gradient_noise_std = group.gradient_noise_std.value_or(global.gradient_noise_std),
      .l1 = group.l1.value_or(global.l1),
      .l2 = group.l2.value_or(global.l2),
      .decouple_regularization = group.decouple_regularization.value_or(global.decouple_regularization),
  };
}

optimizer_config read_optimizer(const section& root) {
  const section table = root.table("optimizer");
  if (table.has("learning_rate_multiplier"))
    table.refuse("learning_rate_multiplier", "only a group has a multiplier", "move it to [optimizer.group.NAME]");
  optimizer_config config;
  update_rule& rule = config.rule;
  rule.name = checked_name(
      table, table.value({"name", may_change::never("another optimizer keeps other state")}, rule.name), rule.name);
  config.learning_rate =
      table.dependent({"learning_rate", may_change::in_a_fork}, kind_named(rule.name).learning_rate, at_least(0));
  rule.params = read_params(table, rule.name).value_or(optimizer_params{});
  table.record("params", all_params(rule));
  config.schedule = read_schedule(table.table("schedule"));
  rule.gradient_clip = table.maybe<double>({"gradient_clip", may_change::in_a_fork}, above(0));
  rule.gradient_noise_std = table.value({"gradient_noise_std", may_change::in_a_fork}, 0.0, at_least(0));
  rule.l1 = table.value({"l1", may_change::in_a_fork}, 0.0, at_least(0));
  rule.l2 = table.value({"l2", may_change::in_a_fork}, 0.0, at_least(0));
  rule.decouple_regularization = table.value({"decouple_regularization", may_change::in_a_fork}, false);
  for (const section& group : table.named_tables({"group", may_change::in_a_fork}))
    config.groups.push_back(read_group(group, rule));
  return config;
}

std::vector<std::string> optimizer_names() {
  std::vector<std::string> names;
  for (const optimizer_kind& kind : optimizer_kinds()) names.push_back(kind.name);
  return names;
}

std::string params_text(const update_rule& rule) { return toml_value(all_params(rule)); }

}  // namespace troupe
