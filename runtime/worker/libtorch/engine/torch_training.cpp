#include "runtime/worker/libtorch/engine/torch_training.hpp"

#include <ATen/ATen.h>

#include "runtime/core/base/random.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/exports.hpp"
#include "runtime/worker/libtorch/engine/device.hpp"
#include "runtime/worker/libtorch/engine/first_weights.hpp"
#include "runtime/worker/libtorch/engine/model.hpp"
#include "runtime/worker/libtorch/engine/state_transfer.hpp"
#include "runtime/worker/libtorch/engine/tensors.hpp"
#include "runtime/worker/loops/bad_step.hpp"

namespace troupe {
namespace {

/// How many steps an accelerator may run ahead of the check for a bad loss.
constexpr std::size_t most_pending = 256;
constexpr const char* scaler_name = "optimizer.loss_scale";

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

/// As a checkpoint names them.
std::vector<std::string> frozen_names(task& model, const optimizer& updates) {
  std::set<const void*> trained;
  for (const at::Tensor& weight : updates.weights())
    if (weight.requires_grad()) trained.insert(weight.unsafeGetTensorImpl());
  std::vector<std::string> names;
  for (const auto& [name, tensor] : model.parameters())
    if (!trained.contains(tensor.unsafeGetTensorImpl())) names.push_back(std::string{model_prefix} + name);
  return names;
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
      module_{as_python(*task_)},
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

weighted_mean torch_training::loss_of(const batch& examples) {
  const batching_config& batching = setup_.config.torch().batching;
  try {
    const autocast_scope autocast{device_, batching.precision};
    return task_->loss(examples);
  } catch (const std::runtime_error& error) {
    const bool lone_row = examples.rows == 1 && batching.batch_size > setup_.config.train.replicas;
    if (!lone_row || kind_of(error) != failure_kind::task_error) throw;
    throw std::runtime_error{
        fmt::format("{}\n  note: this batch has one row; train.drop_last = true leaves it out", error.what())};
  }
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
    const weighted_mean loss = loss_of(examples);
    check_mean("loss", loss);
    if (loss.weight == 0) continue;
    if (first_weight == 0) first_weight = loss.weight;
    const double share = scale * loss.weight / first_weight;
    // A head whose whole path is frozen has nothing to learn, but a loss that was cut from its graph is a mistake.
    if (loss.mean.requires_grad() || (examples.head.empty() && optimizer_.trains_anything()))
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
    catch_up(!state_shared_);
    state_shared_ = true;
  }
  make_step(plan);
  return planner_.on_made(plan);
}

void torch_training::follow(const std::function<void(step_number)>& on_step) {
  while (true) {
    const auto [plan, with_state] = replicas_.value().hear();
    on_step(plan.step);
    catch_up(with_state);
    make_step(plan);
    outcomes_.clear();
    pending_.clear();
  }
}

/// The other replicas never read a checkpoint, and never call back, so rank 0 sends them what either has changed.
void torch_training::catch_up(bool with_state) {
  if (with_state) {
    const model_state first = from_first_replica(replicas_.value(), setup_.place.rank == 0, whole_state(), device_);
    if (setup_.place.rank == 0) return;
    stored_tensors tensors{"the first rank"};
    tensors.add(first.tensors);
    restore(tensors, first.description);
  } else if (module_ != nullptr ? module_->has_step_callback() : task_->has_callbacks()) {
    replicas_.value().broadcast(weights_of(*task_));
  }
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
  let_threads_spin(!crowd_.is_crowded(0, setup_.config.train.place.threads));
  accumulated total = accumulate(plan);
  follow_the_module();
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
  if (setup_.place.rank == 0 && task_->has_callbacks() && !why_bad(outcome, setup_.config.recovery))
    call_back(plan, outcome.loss);
}

void torch_training::call_back(const step_plan& plan, double loss) {
  if (module_ != nullptr && !module_->has_step_callback()) return;
  context_.step = plan.step;
  context_.epoch = plan.epoch;
  context_.metrics = {{"loss", loss}, {"learning_rate", plan.learning_rate}};
  const std::optional<other_state> before = replicas_ ? std::optional{other_state{state_of(*task_)}} : std::nullopt;
  task_->on_step_end(context_);
  follow_the_module();
  if (before && other_state{state_of(*task_)}.differs_from(*before)) state_shared_ = false;
}

void torch_training::follow_the_module() {
  if (module_ == nullptr) return;
  const layer_changes changes = module_->changes();
  if (changes.parameters_replaced) {
    optimizer_.follow(task_->parameters());
    state_shared_ = false;
  }
  if (changes.other_layers.empty() || has_other_layers_) return;
  has_other_layers_ = true;
  setup_.report(job_warning{
      setup_.attempt,
      fmt::format("the module has changed its layers at {}; an evaler, a rank, a restart and a rollback build it "
                  "anew, without that change, so build every layer in __init__ and switch with a flag",
                  abridged(joined(changes.other_layers), 200))});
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

model_state torch_training::whole_state() {
  model_state state = state_of(*task_);
  std::ranges::move(optimizer_.state(), std::back_inserter(state.tensors));
  if (scaler_)
    state.tensors.emplace_back(scaler_name,
                               at::tensor({scaler_->scale, static_cast<double>(scaler_->clean_steps)}, at::kDouble));
  return state;
}

void torch_training::capture(snapshot& into) {
  const model_state state = whole_state();
  copier_.copy(state.tensors, into);
  // A user's task may write to its state anywhere. Ours do so only in the update.
  if (!setup_.config.torch().task.built_in()) copier_.finish();
  note_gpu(into, device_);
  into.frozen = {frozen_names(*task_, optimizer_)};
  into.own.index.metadata[schema_key] = schema_text_;
  if (!state.description.empty()) into.own.index.metadata[model_state_key] = state.description;
  if (replicas_ && module_ != nullptr) warn_of_unshared_state(state_of(*task_));
}

void torch_training::warn_of_unshared_state(const model_state& now) {
  const other_state saved{now};
  if (!first_saved_) first_saved_ = saved;
  if (const std::string name = saved.first_changed_tensor(*first_saved_); !name.empty())
    setup_.report(job_warning{
        setup_.attempt,
        fmt::format("{} changes in training, and a checkpoint holds only the first rank's, so a restart is exact "
                    "only if all ranks have the same; a persistent buffer is kept the same for them",
                    name)});
}

void torch_training::restore(const checkpoint_reader& from) {
  warn_of_other_gpu(from, device_, setup_);
  restore(tensors_in(from), description_in(from));
  planner_.go_to(from.position().step, from.position().next_batch);
  state_shared_ = false;
}

void torch_training::restore(const stored_tensors& from, const std::string& description) {
  restore_model(*task_, from, description);
  follow_the_module();  // A load hook may replace a parameter.
  optimizer_.restore(from);
  if (!scaler_) return;
  const at::Tensor scaler = from.reader()(scaler_name, {});
  scaler_ = {.scale = scaler[0].item<double>(), .clean_steps = scaler[1].item<std::int64_t>()};
}

std::vector<std::string> torch_training::changed_globals() const {
  return module_ != nullptr ? module_->changed_globals() : std::vector<std::string>{};
}

}  // namespace troupe
