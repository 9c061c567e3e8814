#include "runtime/engine/torch_learner.hpp"

#include <ATen/ATen.h>

#include "runtime/base/random.hpp"
#include "runtime/engine/device.hpp"
#include "runtime/engine/model.hpp"
#include "runtime/engine/tensors.hpp"
#include "runtime/policy/bad_step.hpp"
#include "runtime/storage/exports.hpp"

namespace troupe {
namespace {

/// How many steps an accelerator may run ahead of the check for a bad loss.
constexpr std::size_t most_pending = 256;

std::map<std::string, std::vector<std::int64_t>> training_rows(const train_config& train, trial_data& data) {
  std::map<std::string, std::vector<std::int64_t>> rows;
  for (const auto& [name, weight] : train.data) rows[name] = data.rows(name);
  return rows;
}

/// 1 if any gradient is not finite, and 0 otherwise, without waiting for the device.
at::Tensor overflow_flag(const tensor_list& gradients, at::Device device) {
  const auto options = at::TensorOptions{device}.dtype(at::kFloat);
  if (gradients.empty()) return at::zeros({}, options);
  return at::stack(at::_foreach_norm(gradients, 1, at::kDouble)).sum().isfinite().logical_not().to(options);
}

}  // namespace

torch_learner::torch_learner(job_setup setup, source_cache& cache, bool fresh)
    : setup_{std::move(setup)},
      device_{prepare_device(setup_.config.train.place, setup_.config.train.deterministic, "train.device")},
      data_{setup_.config, cache, setup_.data},
      schema_{data_.learn_schema()},
      schema_text_{schema_text(schema_)},
      order_{setup_.config.train, setup_.config.seed, training_rows(setup_.config.train, data_)},
      task_{make_task(setup_.config.task, schema_, setup_.config.seed, device_)},
      optimizer_{setup_.config.optimizer, task_->parameters()},
      context_{callback_context_for(setup_, *task_)} {
  std::vector<std::string> notes_already_shown;
  for (const auto& [name, weight] : setup_.config.train.data)
    sources_[name] = data_.batches(name, schema_, notes_already_shown);
  if (fresh && !setup_.config.task.init_from.empty()) load_first_weights(setup_.config.task.init_from, *task_);
  if (setup_.config.train.precision == "fp16") scaler_.emplace();
  task_->set_training(true);
}

// Weights are known only after each forward pass, so batches are weighed against the first and the sum is corrected
// once at the end. With one batch a step, nothing is multiplied at all.
torch_learner::accumulated torch_learner::accumulate(const step_plan& plan) {
  const double scale = scaler_ ? scaler_->scale : 1;
  accumulated total;
  double first_weight = 0;
  for (batch_number number = plan.first_batch; number < plan.first_batch + plan.batches; ++number) {
    seed_generators(seed_for(setup_.config.seed, random_use::batch, {number, 0}), device_);
    const batch_order::choice chosen = order_.at(number);
    const batch examples = sources_.at(chosen.data_set)->gather(chosen.rows, device_);
    const weighted_mean loss = [&] {
      const autocast_scope autocast{device_, setup_.config.train.precision};
      return task_->loss(examples);
    }();
    check_mean("loss", loss);
    if (loss.weight == 0) continue;
    if (first_weight == 0) first_weight = loss.weight;
    const double share = scale * loss.weight / first_weight;
    // A head whose whole path is frozen has nothing to learn, but a loss that was cut from its graph is a mistake.
    const bool may_be_frozen = !optimizer_.trains_anything() || !examples.head.empty();
    if (loss.mean.requires_grad() || !may_be_frozen)
      (share == 1 ? loss.mean : loss.mean.to(at::kFloat) * share).backward();
    const at::Tensor mean = loss.mean.detach();
    total.weight += loss.weight;
    total.loss = total.loss.defined() ? total.loss.to(at::kDouble) * (1 - (loss.weight / total.weight)) +
                                            mean.to(at::kDouble) * (loss.weight / total.weight)
                                      : mean;
  }
  if (total.weight == 0) return {.loss = at::zeros({}, device_)};
  total.gradient_factor = first_weight / total.weight / scale;
  return total;
}

void torch_learner::step(const step_plan& plan) {
  const accumulated total = accumulate(plan);
  const tensor_list gradients = optimizer_.gradients();
  if (total.gradient_factor != 1 && !gradients.empty()) at::_foreach_mul_(gradients, total.gradient_factor);
  if (!device_.is_cpu() && !scaler_ && !task_->has_callbacks()) {
    // If this step is bad, the rollback undoes it and those after it.
    pending_.push_back({total.loss.reshape({}).to(at::kDouble), overflow_flag(gradients, device_), total.weight});
    update(plan);
    return;
  }

  const bool finite = device_.is_cpu() ? std::ranges::all_of(gradients, is_finite_on_host)
                                       : overflow_flag(gradients, device_).item<float>() == 0;
  const step_outcome& outcome = outcomes_.emplace_back(
      step_outcome{total.loss.item<double>(), total.weight, scaler_ ? scaler_->observe(finite) : finite});
  if (finite) {
    update(plan);
  } else {
    optimizer_.drop_gradients();
  }
  if (!task_->has_callbacks() || why_bad(plan.step, outcome.loss, outcome.gradients_finite, setup_.config.recovery))
    return;
  context_.step = plan.step;
  context_.epoch = plan.epoch;
  context_.metrics = {{"loss", outcome.loss}, {"learning_rate", plan.learning_rate}};
  task_->on_step_end(context_);
}

void torch_learner::update(const step_plan& plan) {
  if (optimizer_.adds_noise())
    seed_generators(seed_for(setup_.config.seed, random_use::noise, {plan.first_batch}), device_);
  optimizer_.step(plan.learning_rate);
}

std::vector<step_outcome> torch_learner::take_outcomes(bool wait) {
  if (!pending_.empty() && (wait || pending_.size() >= most_pending)) {
    tensor_list numbers;
    for (const pending_outcome& step : pending_)
      numbers.insert(numbers.end(), {step.loss, step.overflow.to(at::kDouble)});
    const at::Tensor host = at::stack(numbers).cpu();
    const double* number = host.const_data_ptr<double>();
    for (const pending_outcome& step : pending_) {
      outcomes_.push_back({.loss = number[0], .weight = step.weight, .gradients_finite = number[1] == 0});
      number += 2;
    }
    pending_.clear();
  }
  return std::exchange(outcomes_, {});
}

named_tensors torch_learner::optimizer_state(const at::Tensor& scaler) const {
  named_tensors state = optimizer_.state();
  if (scaler_) state.emplace_back("optimizer.loss_scale", scaler);
  return state;
}

void torch_learner::capture(snapshot& into) {
  const loss_scaler scaler = scaler_.value_or(loss_scaler{});
  named_tensors state = state_of(*task_, model_prefix);
  std::ranges::move(optimizer_state(at::tensor({scaler.scale, static_cast<double>(scaler.clean_steps)}, at::kDouble)),
                    std::back_inserter(state));
  copy_into_snapshot(state, into);
  into.index.metadata[schema_key] = schema_text_;
}

void torch_learner::restore(const checkpoint_reader& from) {
  const at::Tensor scaler = at::zeros({2}, at::kDouble);
  load_model(from, *task_, model_prefix);
  load_tensors(from, optimizer_state(scaler));
  optimizer_.drop_gradients();
  if (scaler_) scaler_ = {.scale = scaler[0].item<double>(), .clean_steps = scaler[1].item<std::int64_t>()};
}

}  // namespace troupe
