#include "runtime/worker/loops/following_loop.hpp"

#include "runtime/core/base/text.hpp"

namespace troupe {

following_loop::following_loop(const start_job& start, job_tools tools, job_vitals& vitals,
                               std::shared_ptr<snapshot> buffer, share_sink save)
    : setup_{setup_for(start, tools)},
      tools_{std::move(tools)},
      vitals_{vitals},
      buffer_{std::move(buffer)},
      save_{std::move(save)},
      model_{start_model(start.start, setup_, tools_, vitals_).model} {}

void following_loop::on(const replica_order& order) {
  if (order.serial <= last_order_) return;
  last_order_ = order.serial;
  orders_.push_back(order);
}

void following_loop::on(const write_share& order) {
  if (order.save <= last_save_) return;
  last_save_ = order.save;
  share_ = order;
}

void following_loop::on(const examine_step& order) {
  if (order.ends_trainer) {
    spent_ = true;
    vitals_.awaiting = false;
  }
  model_->begin_autopsy(order, *tools_.held, opener_for(setup_, tools_));
}

/// It is written while later steps are under way, and even if the script has died since its capture.
void following_loop::hand_over_snapshot() {
  if (!share_ || std::ranges::count(orders_, replica_task::capture, &replica_order::task) > 0) return;
  writing_ = true;
  save_(*share_);
  share_.reset();
}

bool following_loop::advance() {
  if (stopping_) return false;
  // A failure frees the worker, so it waits until nothing more is being written.
  if (error_ && !writing_) std::rethrow_exception(error_);
  hand_over_snapshot();
  if (error_ || spent_) return false;
  try {
    return call_task([this] { return obey(); });
  } catch (const std::exception&) {
    error_ = std::current_exception();
    vitals_.awaiting = false;
    return true;
  }
}

bool following_loop::obey() {
  if (orders_.empty()) {
    model_->check_idle();
    return false;
  }
  const replica_order& order = orders_.front();
  if (!std::exchange(begun_, true)) begin(order);
  bool done = true;
  if (order.task == replica_task::train) done = train(order);
  if (order.task == replica_task::score) done = score();
  if (order.task == replica_task::finish) done = finish();
  vitals_.awaiting = !done && !waits_for_troupe_;
  if (!done) return false;
  orders_.pop_front();
  begun_ = false;
  return true;
}

/// The step is what names a checkpoint that turns out to be damaged.
checkpoint_reader following_loop::open(step_number step) {
  vitals_.step = step;
  return tools_.files.open(setup_, step);
}

void following_loop::hold() {
  tools_.held->reset();
  *tools_.held = held_state{.taken = {.attempt = setup_.attempt},
                            .position = {.step = step_},
                            .copy = model_->hold(),
                            .rank = setup_.place.rank,
                            .replicas = setup_.crew.size()};
}

void following_loop::restore_held() {
  held_state held = std::exchange(setup_.held, std::nullopt).value();
  model_->restore_held(held);
  held.taken.attempt = setup_.attempt;
  *tools_.held = std::move(held);
}

void following_loop::begin(const replica_order& order) {
  vitals_.loading = order.task != replica_task::train;
  switch (order.task) {
  case replica_task::train:
    if (order.skip_to) model_->skip_to(*order.skip_to);
    model_->set_lineage(order.lineage);
    return model_->scale_rates(order.rate_scale);
  case replica_task::capture:
    tools_.held->reset();
    return model_->capture(*buffer_);
  case replica_task::hold:
    return hold();
  case replica_task::restore_held:
    return restore_held();
  case replica_task::restore:
    tools_.held->reset();
    return model_->restore(open(order.step));
  case replica_task::score:
    scorer_ = model_->inline_scorer(order.scorer);
    if (scorer_->begin_in_place(order.step, order.scorer.decodes() ? &rows_ : nullptr)) return;
    return scorer_->begin(open(order.step), order.scorer.decodes() ? &rows_ : nullptr);
  case replica_task::resume_after_scoring:
    if (model_->resume_in_place(order.step)) return;
    return model_->resume_after_scoring(open(order.step));
  case replica_task::finish: {
    const finish_training& end = order.finish.value();
    std::optional<checkpoint_reader> best;
    if (end.best) best.emplace(open(end.best->step));
    return model_->begin_finishing(end, open(end.last.step), best ? &*best : nullptr);
  }
  }
}

bool following_loop::train(const replica_order& order) {
  constexpr std::size_t longest_text = 16'000;
  replica_answer news{.done = true};
  try {
    const step_result result = call_task([&] { return model_->step(order.step); });
    if (const auto* busy = std::get_if<under_way>(&result)) {
      if (std::exchange(waits_for_troupe_, busy->waits_for_troupe) != busy->waits_for_troupe)
        answer({.waits_for_troupe = waits_for_troupe_});
      return false;
    }
    if (const auto* made = std::get_if<stepped>(&result)) {
      news.made = *made;
      vitals_.step = step_ = made->step;
    }
  } catch (const std::exception& error) {
    const auto* script = dynamic_cast<const failure_at_step*>(&error);
    news.failure = {kind_of(error), script != nullptr ? script->step() : vitals_.step.load(),
                    abridged(error.what(), longest_text)};
    spent_ = true;
  }
  waits_for_troupe_ = false;
  news.outcomes = model_->take_outcomes(true);
  answer(std::move(news));
  return true;
}

bool following_loop::score() {
  scoring_result result = partly_scored{};
  while (std::holds_alternative<partly_scored>(result)) result = scorer_->advance();
  if (std::holds_alternative<under_way>(result)) return false;
  answer({.done = true});
  return true;
}

bool following_loop::finish() {
  if (!model_->finish()) return false;
  spent_ = !model_->take_next_phase();
  answer({.done = true});
  return true;
}

void following_loop::answer(replica_answer news) {
  news.attempt = setup_.attempt;
  news.serial = ++answers_;
  tools_.report(std::move(news));
}

}  // namespace troupe
