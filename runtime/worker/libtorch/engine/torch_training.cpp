#include "runtime/worker/libtorch/engine/torch_training.hpp"

#include <ATen/ATen.h>

#include "runtime/core/base/random.hpp"
#include "runtime/core/storage/exports.hpp"
#include "runtime/worker/libtorch/engine/device.hpp"
#include "runtime/worker/libtorch/engine/model.hpp"
#include "runtime/worker/libtorch/engine/tensors.hpp"
#include "runtime/worker/loops/bad_step.hpp"

namespace troupe {
namespace {

/// How many steps an accelerator may run ahead of the check for a bad loss.
constexpr std::size_t most_pending = 256;

std::map<std::string, std::vector<std::int64_t>> training_rows(const batching_config& train, trial_data& data) {
  std::map<std::string, std::vector<std::int64_t>> rows;
  for (const auto& [name, weight] : train.data) rows[name] = data.rows(name);
  return rows;
}

/// A short last batch fills the lower ranks first, and may leave the others nothing.
row_list share_of(row_list rows, const trial_config& config, int rank) {
  const auto each = static_cast<std::size_t>(config.torch().batching.batch_size / config.train.replicas);
  const std::size_t first = std::min(rows.size(), each * static_cast<std::size_t>(rank));
  return rows.subspan(first, std::min(each, rows.size() - first));
}

/// 1 if any gradient is not finite, and 0 otherwise, without waiting for the device.
at::Tensor overflow_flag(const tensor_list& gradients, at::Device device) {
  const auto options = at::TensorOptions{device}.dtype(at::kFloat);
  if (gradients.empty()) return at::zeros({}, options);
  return at::stack(at::_foreach_norm(gradients, 1, at::kDouble)).sum().isfinite().logical_not().to(options);
}

}  // namespace

torch_training::torch_training(job_setup setup, source_cache& cache, bool fresh)
    : setup_{std::move(setup)},
      planner_{setup_.config, setup_.data},
      device_{prepare_device(setup_.config.train.place, setup_.place.slot, setup_.config.train.deterministic,
                             "train.device")},
      data_{setup_.config, cache, setup_.data},
      schema_{data_.learn_schema()},
      schema_text_{schema_text(schema_)},
      order_{setup_.config.torch().batching, setup_.config.seed, training_rows(setup_.config.torch().batching, data_)},
      task_{make_task(setup_.config.torch().task, schema_, setup_.config.seed, device_)},
      optimizer_{setup_.config.torch().optimizer, task_->parameters()},
      context_{callback_context_for(setup_, *task_)},
      copier_{device_} {
  std::vector<std::string> notes_already_shown;
  for (const auto& [name, weight] : setup_.config.torch().batching.data)
    sources_[name] = data_.batches(name, schema_, notes_already_shown);
  if (fresh && !setup_.config.torch().task.init_from.empty())
    load_first_weights(setup_.config.torch().task.init_from, *task_);
  if (setup_.config.torch().batching.precision == "fp16") scaler_.emplace();
  task_->set_training(true);
  keep_deterministic(setup_, device_);
  if (setup_.config.train.replicas > 1) replicas_.emplace(setup_, device_);
}

// Weights are known only after each forward pass, so batches are weighed against the first and the sum is corrected
// once at the end. With one batch a step, nothing is multiplied at all.
torch_training::accumulated torch_training::accumulate(const step_plan& plan) try {
  const double scale = scaler_ ? scaler_->scale : 1;
  accumulated total;
  double first_weight = 0;
  for (batch_number number = plan.first_batch; number < plan.first_batch + plan.batches; ++number) {
    seed_generators(seed_for(setup_.config.seed, random_use::batch, {number, setup_.place.rank}), device_);
    const batch_order::choice chosen = order_.at(number);
    const row_list rows = share_of(chosen.rows, setup_.config, setup_.place.rank);
    if (rows.empty()) continue;
    const batch examples = sources_.at(chosen.data_set)->gather(rows, device_);
    const weighted_mean loss = [&] {
      const autocast_scope autocast{device_, setup_.config.torch().batching.precision};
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
} catch (const std::exception& error) {
  refuse_if_not_deterministic(error, setup_.config);
  throw;
}

// Rank 0 leads: it tells the others of each step before it makes it. They all see the same reduced loss and gradients,
// so they agree on what is bad, and none can stop at another step.
step_result torch_training::step(step_number /*until*/) {
  if (planner_.ended()) return data_ended{};
  const step_plan plan = planner_.next();
  if (replicas_) {
    replicas_->announce({plan, !state_shared_});
    if (!state_shared_) share_state();
    state_shared_ = true;
  }
  make_step(plan);
  return planner_.on_made(plan);
}

void torch_training::follow(const std::function<void(step_number)>& on_step) {
  while (true) {
    const auto [plan, with_state] = replicas_.value().hear();
    on_step(plan.step);
    if (with_state) share_state();
    make_step(plan);
    outcomes_.clear();
    pending_.clear();
  }
}

/// After a start or a rollback. The other replicas never read a checkpoint.
void torch_training::share_state() {
  const at::Tensor scaler = scaler_state();
  for (const named_tensors& state : {state_of(*task_, ""), optimizer_state(scaler)}) replicas_.value().broadcast(state);
  set_scaler_state(scaler);
}

void torch_training::pool_with_replicas(accumulated& total) {
  const double own_weight = total.weight;
  optimizer_.gradients();
  const replica_group::totals pooled =
      replicas_.value().add_up(total.loss.item<double>(), own_weight, optimizer_.weights());
  if (pooled.weight > 0)
    replicas_->sum_gradients(pooled.with_gradients, total.gradient_factor * own_weight / pooled.weight);
  replicas_->broadcast(task_->buffers());
  total = {.loss = at::full({}, pooled.loss, at::device(device_).dtype(at::kDouble)), .weight = pooled.weight};
}

void torch_training::make_step(const step_plan& plan) {
  accumulated total = accumulate(plan);
  if (replicas_) pool_with_replicas(total);
  const tensor_list gradients = optimizer_.gradients();
  if (total.gradient_factor != 1 && !gradients.empty()) at::_foreach_mul_(gradients, total.gradient_factor);
  // A bad update may make a later kernel assert, after which nothing can be read. So a replay checks each step.
  if (reads_losses_late(device_) && plan.step > setup_.careful_through && !scaler_ && !task_->has_callbacks()) {
    // If this step is bad, the rollback undoes it and those after it.
    pending_.push_back({total.loss.reshape({}).to(at::kDouble), overflow_flag(gradients, device_), plan, total.weight});
    update(plan);
    return;
  }

  const bool finite = device_.is_cpu() ? std::ranges::all_of(gradients, is_finite_on_host)
                                       : overflow_flag(gradients, device_).item<float>() == 0;
  const step_outcome& outcome = outcomes_.emplace_back(
      plan.outcome(total.loss.item<double>(), total.weight, scaler_ ? scaler_->observe(finite) : finite));
  if (finite) {
    update(plan);
  } else {
    optimizer_.drop_gradients();
  }
  if (setup_.place.rank > 0 || !task_->has_callbacks() || why_bad(outcome, setup_.config.recovery)) return;
  context_.step = plan.step;
  context_.epoch = plan.epoch;
  context_.metrics = {{"loss", outcome.loss}, {"learning_rate", plan.learning_rate}};
  task_->on_step_end(context_);
}

void torch_training::update(const step_plan& plan) {
  copier_.hold_writes_back();
  if (optimizer_.adds_noise())
    seed_generators(seed_for(setup_.config.seed, random_use::noise, {plan.first_batch}), device_);
  optimizer_.step(plan.learning_rate);
}

std::vector<step_outcome> torch_training::take_outcomes(bool wait) {
  if (!pending_.empty() && (wait || pending_.size() >= most_pending)) {
    tensor_list numbers;
    for (const pending_outcome& step : pending_)
      numbers.insert(numbers.end(), {step.loss, step.overflow.to(at::kDouble)});
    const at::Tensor host = at::stack(numbers).cpu();
    const double* number = host.const_data_ptr<double>();
    for (const pending_outcome& step : pending_) {
      outcomes_.push_back(step.plan.outcome(number[0], step.weight, number[1] == 0));
      number += 2;
    }
    pending_.clear();
  }
  return std::exchange(outcomes_, {});
}

named_tensors torch_training::optimizer_state(const at::Tensor& scaler) const {
  named_tensors state = optimizer_.state();
  if (scaler_) state.emplace_back("optimizer.loss_scale", scaler);
  return state;
}

at::Tensor torch_training::scaler_state() const {
  const loss_scaler scaler = scaler_.value_or(loss_scaler{});
  return at::tensor({scaler.scale, static_cast<double>(scaler.clean_steps)}, at::kDouble);
}

void torch_training::set_scaler_state(const at::Tensor& state) {
  if (scaler_) scaler_ = {.scale = state[0].item<double>(), .clean_steps = state[1].item<std::int64_t>()};
}

void torch_training::capture(snapshot& into) {
  named_tensors state = state_of(*task_, model_prefix);
  std::ranges::move(optimizer_state(scaler_state()), std::back_inserter(state));
  copier_.copy(state, into);
  // A user's task may write to its state anywhere. Ours do so only in the update.
  if (!setup_.config.torch().task.built_in()) copier_.finish();
  note_gpu(into, device_);
  into.own.index.metadata[schema_key] = schema_text_;
}

void torch_training::restore(const checkpoint_reader& from) {
  const at::Tensor scaler = scaler_state();
  warn_of_other_gpu(from, device_, setup_);
  load_model(from, *task_, model_prefix);
  load_tensors(from, optimizer_state(scaler));
  optimizer_.drop_gradients();
  set_scaler_state(scaler);
  planner_.go_to(from.position().step, from.position().next_batch);
  state_shared_ = false;
}

}  // namespace troupe
