#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "messages/vocabulary.hpp"

namespace troupe {

/// By PyTorch's names. A flag is 0 or 1, and `betas` is held as `beta1` and `beta2`.
using optimizer_params = std::map<std::string, double>;

/// How one group of tensors is updated.
struct update_rule {
  std::string name = "adam";
  optimizer_params params;  // Those that the user gave.
  double learning_rate_multiplier = 1;
  std::optional<double> gradient_clip;
  double gradient_noise_std = 0;
  double l1 = 0;
  double l2 = 0;
  bool decouple_regularization = false;

  /// What the user gave, or else PyTorch's default.
  double param(const std::string& key) const;

  bool operator==(const update_rule&) const = default;
};

struct group_overrides {
  std::optional<std::string> name;
  std::optional<optimizer_params> params;
  double learning_rate_multiplier = 1;
  std::optional<double> gradient_clip;
  std::optional<double> gradient_noise_std;
  std::optional<double> l1;
  std::optional<double> l2;
  std::optional<bool> decouple_regularization;
};

/// A group inherits each key that it leaves out, but `params` only if it has neither `name` nor `params`.
update_rule merge(const update_rule& global, const group_overrides& group);

struct optimizer_group {
  std::string name;
  std::vector<std::string> match;
  update_rule rule;
};

struct schedule_config {
  std::string kind = "constant";
  step_number warmup_steps = 0;
  std::optional<step_number> decay_steps;
  std::vector<step_number> milestones;
  double factor = 0.1;
  bool staircase = false;
  double power = 1;
  double end_rate = 0;

  bool decays() const { return kind == "exponential" || kind == "polynomial" || kind == "cosine"; }
  /// A decay of no given length takes all the steps after the warm-up.
  void settle(step_number last_step) {
    if (decays() && !decay_steps) decay_steps = std::max<step_number>(1, last_step - warmup_steps);
  }
};

struct optimizer_config {
  double learning_rate = 1e-3;
  schedule_config schedule;
  update_rule rule;  // For the tensors that no group matches.
  std::vector<optimizer_group> groups;
};

class section;
optimizer_config read_optimizer(const section& root);

std::vector<std::string> optimizer_names();
/// Every parameter of the rule's optimizer as inline TOML, defaults included.
std::string params_text(const update_rule& rule);

}  // namespace troupe
