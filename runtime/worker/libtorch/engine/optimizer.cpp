#include "runtime/worker/libtorch/engine/optimizer.hpp"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>
#include <fmt/format.h>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

const void* identity(const at::Tensor& tensor) { return tensor.unsafeGetTensorImpl(); }

std::string count_name(const std::string& parameter) { return fmt::format("optimizer.{}.step", parameter); }

/// By tensor rather than by name, because a tied weight has several names.
std::map<const void*, std::size_t> match_groups(const std::vector<optimizer_group>& groups,
                                                const named_tensors& parameters) {
  std::map<const void*, std::size_t> group_of;
  for (std::size_t index = 0; index < groups.size(); ++index) {
    const std::string key = "optimizer.group." + groups[index].name + ".match";
    for (const std::string& pattern : groups[index].match) {
      bool matched = false;
      for (const auto& [name, tensor] : parameters) {
        if (!matches_pattern(pattern, name)) continue;
        matched = true;
        if (const std::size_t owner = group_of.try_emplace(identity(tensor), index).first->second; owner != index)
          throw input_error{config_key{key},
                            fmt::format("the tensor {} is in the group {} too", name, groups[owner].name),
                            "narrow one of the patterns"};
      }
      if (!matched)
        throw input_error{config_key{key}, quoted_value(pattern) + " matches no parameter",
                          suggestion(pattern, keys_of(parameters))};
    }
  }
  return group_of;
}

/// PyTorch's optimizers take a complex number for two real ones.
at::Tensor as_real(const at::Tensor& tensor) { return tensor.is_complex() ? at::view_as_real(tensor) : tensor; }

bool has_penalty(const update_rule& rule) { return rule.l1 > 0 || rule.l2 > 0; }

/// Adds `factor` times the gradient of l1·Σ|w| + l2·Σw²/2 to `sum`, which may be the weight itself.
void add_penalty(const update_rule& rule, const at::Tensor& weight, const at::Tensor& sum, double factor) {
  const at::Tensor signs = rule.l1 > 0 ? weight.sgn() : at::Tensor{};
  if (rule.l2 > 0) sum.add_(weight, factor * rule.l2);
  if (rule.l1 > 0) sum.add_(signs, factor * rule.l1);
}

/// A moving average that gets no gradient decays into denormal numbers, which many processors handle very slowly.
/// They are flushed in the update alone, so the user's own arithmetic is as it would be anywhere.
struct flushed_denormals {
  flushed_denormals() { at::Context::setFlushDenormal(true); }
  flushed_denormals(const flushed_denormals&) = delete;
  flushed_denormals& operator=(const flushed_denormals&) = delete;
  ~flushed_denormals() { at::Context::setFlushDenormal(false); }
};

}  // namespace

optimizer::optimizer(const optimizer_config& config, const named_tensors& parameters) : patterns_{config.groups} {
  for (const optimizer_group& named : config.groups)
    groups_.push_back({named.rule, make_update_kernel(named.rule), {}});
  groups_.push_back({config.rule, make_update_kernel(config.rule), {}});
  follow(parameters);
}

void optimizer::follow(const named_tensors& parameters) {
  std::map<const void*, weight> before;
  for (group& members : groups_)
    for (weight& member : std::exchange(members.weights, {})) before[identity(member.value)] = std::move(member);
  held_still_.clear();
  members_.clear();
  const std::map<const void*, std::size_t> group_of = match_groups(patterns_, parameters);
  std::set<const void*> seen;
  for (const auto& [name, tensor] : parameters) {
    if (!seen.insert(identity(tensor)).second || !(tensor.is_floating_point() || tensor.is_complex())) continue;
    const bool grouped = group_of.contains(identity(tensor));
    const std::size_t index = grouped ? group_of.at(identity(tensor)) : patterns_.size();
    if (tensor.requires_grad()) members_[grouped ? patterns_[index].name : ""].push_back(name);
    group& owner = groups_[index];
    if (owner.rule.learning_rate_multiplier == 0) {
      held_still_.push_back(tensor.set_requires_grad(false));
      continue;
    }
    weight& added = owner.weights.emplace_back(std::move(before[identity(tensor)]));
    added.name = name;
    added.value = tensor;
    if (tensor.requires_grad()) start(owner, added);
  }
}

void optimizer::start(const group& owner, weight& member) {
  if (member.started()) return;
  const at::NoGradGuard no_grad;
  // The fused kernels walk a weight, its gradient and its state as flat memory.
  if (!member.value.is_non_overlapping_and_dense()) member.value.set_data(member.value.contiguous());
  member.updates = at::zeros({}, at::kLong);
  member.state.resize(owner.kernel->state_names().size());
  for (at::Tensor& kept : member.state) kept = at::full_like(as_real(member.value), owner.kernel->initial_state());
}

tensor_list optimizer::gradients() {
  tensor_list found;
  for (group& members : groups_) {
    for (weight& member : members.weights) {
      at::Tensor& gradient = member.value.mutable_grad();
      if (!gradient.defined()) continue;
      start(members, member);
      if (gradient.is_sparse()) gradient = gradient.to_dense();
      if (gradient.strides() != member.value.strides() || gradient.is_conj())
        gradient = at::empty_like(member.value).copy_(gradient);
      found.push_back(as_real(gradient));
    }
  }
  return found;
}

void optimizer::step(double rate) {
  const at::NoGradGuard no_grad;
  for (group& members : groups_) {
    if (!has_penalty(members.rule) || members.rule.decouple_regularization) continue;
    for (weight& member : members.weights) {
      if (!member.value.requires_grad()) continue;
      start(members, member);
      if (!member.value.grad().defined()) member.value.mutable_grad() = at::zeros_like(member.value);
      add_penalty(members.rule, member.value, member.value.grad(), 1);
    }
  }
  if (std::ranges::any_of(groups_, [](const group& members) { return members.rule.gradient_clip.has_value(); })) clip();
  for (group& members : groups_) update(members, rate * members.rule.learning_rate_multiplier);
  drop_gradients();
}

void optimizer::clip() {
  const tensor_list all = gradients();
  if (all.empty()) return;
  tensor_list norms = at::_foreach_norm(all);
  // The norm of finite gradients can overflow a float, which would scale every one of them to nothing.
  at::Tensor norm = at::stack(norms).to(at::kDouble).norm();
  if (norm.is_cpu() && std::isinf(norm.item<double>())) norm = at::stack(at::_foreach_norm(all, 2, at::kDouble)).norm();
  for (group& members : groups_) {
    const double limit = members.rule.gradient_clip.value_or(INFINITY);
    tensor_list own;
    for (const weight& member : members.weights)
      if (member.value.grad().defined()) own.push_back(member.value.grad());
    if (std::isinf(limit) || own.empty() || (norm.is_cpu() && norm.item<double>() <= limit)) continue;
    at::_foreach_mul_(own, (limit / norm.clamp_min(limit)).to(at::kFloat));
  }
}

void optimizer::update(group& members, double rate) {
  const update_rule& rule = members.rule;
  std::map<std::pair<at::ScalarType, std::int64_t>, update_operands> calls;
  for (weight& member : members.weights) {
    if (has_penalty(rule) && rule.decouple_regularization && member.value.requires_grad())
      add_penalty(rule, member.value, member.value, -rate);
    const at::Tensor& gradient = member.value.grad();
    if (!gradient.defined()) continue;
    if (rule.gradient_noise_std > 0) gradient.add_(at::randn_like(gradient), rule.gradient_noise_std);
    start(members, member);
    const at::Tensor value = as_real(member.value);
    const std::int64_t step = ++*member.updates.mutable_data_ptr<std::int64_t>();
    update_operands& call = calls[{value.scalar_type(), step}];
    call.step = step;
    call.weights.push_back(value);
    call.gradients.push_back(as_real(gradient));
    call.state.resize(member.state.size());
    for (std::size_t slot = 0; slot < member.state.size(); ++slot) call.state[slot].push_back(member.state[slot]);
  }
  const flushed_denormals flushed;
  for (auto& [kind, call] : calls) members.kernel->update(call, rate);
}

void optimizer::drop_gradients() {
  for (group& members : groups_)
    for (weight& member : members.weights) member.value.mutable_grad().reset();
  for (const at::Tensor& tensor : held_still_) tensor.set_requires_grad(false).mutable_grad().reset();
}

tensor_list optimizer::weights() const {
  tensor_list values;
  for (const group& members : groups_)
    for (const weight& member : members.weights) values.push_back(member.value);
  return values;
}

bool optimizer::adds_noise() const {
  return std::ranges::any_of(groups_, [](const group& members) { return members.rule.gradient_noise_std > 0; });
}

bool optimizer::trains_anything() const {
  return std::ranges::any_of(weights(), [](const at::Tensor& value) { return value.requires_grad(); });
}

named_tensors optimizer::state() const {
  named_tensors tensors;
  for (const group& members : groups_) {
    const std::vector<std::string> names = members.kernel->state_names();
    for (const weight& member : members.weights) {
      if (!member.started()) continue;
      tensors.emplace_back(count_name(member.name), member.updates);
      for (std::size_t slot = 0; slot < names.size(); ++slot)
        tensors.emplace_back(fmt::format("optimizer.{}.{}", member.name, names[slot]), member.state[slot]);
    }
  }
  return tensors;
}

void optimizer::restore(const stored_tensors& from) {
  for (group& members : groups_) {
    for (weight& member : members.weights) {
      if (from.contains(count_name(member.name))) {
        start(members, member);
      } else {
        member = {member.name, member.value};
      }
    }
  }
  from.fill(state());
  drop_gradients();
}

}  // namespace troupe
