#include "tests/support/scripted_engine.hpp"

#include <bit>

#include "runtime/core/base/checksum.hpp"
#include "runtime/core/base/random.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/worker/libtorch/rules/batched_scoring.hpp"

namespace troupe::testing {
namespace {

struct scripted_weights {
  std::uint64_t history = 0;
  double level = 0;
  double mask = -std::numeric_limits<double>::infinity();  // Not finite from the start, and no fault.
  std::uint64_t shard = 0;                                 // One element of a tensor, for each of a script's replicas.
  std::uint64_t slow = 0;                                  // It changes in every eighth step.

  static scripted_weights from(const checkpoint_reader& checkpoint) {
    scripted_weights weights;
    for (const auto& [name, place] : {std::pair<const char*, void*>{"model.history", &weights.history},
                                      {"model.level", &weights.level},
                                      {"model.slow", &weights.slow}})
      checkpoint.read_whole(checkpoint.tensors().at(name), {static_cast<char*>(place), 8});
    return weights;
  }
};

/// A replica has been given only some of the pieces.
std::uint64_t own_shard(const checkpoint_reader& checkpoint, int rank) {
  stored_tensor tensor = checkpoint.tensors().at("model.shard");
  const shape start{rank % tensor.sizes.at(0)};
  std::erase_if(tensor.pieces, [&](const stored_tensor::piece& piece) { return piece.start != start; });
  tensor.sizes = shape{1};
  tensor.pieces.at(0).start = shape{0};
  std::uint64_t shard = 0;
  checkpoint.read_whole(tensor, {reinterpret_cast<char*>(&shard), sizeof shard});
  return shard;
}

class scripted_training : public training_model {
public:
  scripted_training(const script& own_lines, job_setup own_setup) : lines{own_lines}, setup{std::move(own_setup)} {}

  std::vector<step_outcome> take_outcomes(bool wait) override {
    return wait || !lines.lags ? std::exchange(outcomes_, {}) : std::vector<step_outcome>{};
  }

  void capture(snapshot& into) override {
    const auto copy = std::make_shared<scripted_weights>(weights);
    into.own.index.tensors = {{"model.history", element_type::u64},
                              {"model.level", element_type::f64},
                              {"model.mask", element_type::f64},
                              {"model.shard", element_type::u64, {1}},
                              {"model.slow", element_type::u64}};
    into.own.data = {reinterpret_cast<char*>(copy.get()), static_cast<std::size_t>(into.own.index.lay_out())};
    into.own.memory = copy;
    if (!setup.crew.empty()) into.shards["model.shard"] = {{std::ssize(setup.crew)}, {setup.place.rank}};
    into.least_part_bytes = lines.in_parts ? 8 : 0;
  }

  void restore(const checkpoint_reader& from) override {
    weights = scripted_weights::from(from);
    weights.shard = own_shard(from, setup.place.rank);
    go_to(from.position());
  }

protected:
  virtual void go_to(const training_position& position) = 0;

  void make(const step_plan& plan) {
    outcomes_.push_back(plan.outcome(lines.loss(plan, setup), 1, true));
    weights.history = seed_for(static_cast<std::int64_t>(weights.history), random_use::weights,
                               {plan.first_batch, plan.batches, std::bit_cast<std::int64_t>(plan.learning_rate)});
    weights.shard =
        seed_for(static_cast<std::int64_t>(weights.shard), random_use::weights, {plan.first_batch, setup.place.rank});
    if (plan.step % 8 == 0) weights.slow = weights.history;
    // Of a script's replicas, one alone is struck.
    const bool is_struck = setup.crew.empty() || plan.first_batch / 2 % std::ssize(setup.crew) == setup.place.rank;
    if (is_struck && lines.poisons(plan)) weights.level = std::numeric_limits<double>::infinity();
  }

  const script& lines;
  job_setup setup;
  scripted_weights weights;

private:
  std::vector<step_outcome> outcomes_;
};

/// As the LibTorch engine trains: a step a call, to a known end.
class planned_training final : public scripted_training {
public:
  using scripted_training::scripted_training;

  std::optional<step_number> last_step() const override { return planner_.last_step(); }
  void skip_to(batch_number next_batch) override { planner_.skip_to(next_batch); }
  void scale_rates(double scale) override { planner_.scale_rates(scale); }

  step_result step(step_number /*until*/) override {
    if (planner_.ended()) return data_ended{};
    const step_plan plan = planner_.next();
    make(plan);
    return planner_.on_made(plan);
  }

private:
  void go_to(const training_position& position) override { planner_.go_to(position.step, position.next_batch); }

  step_planner planner_{setup.config, setup.data};
};

/// As a script trains: elsewhere, several steps at a time, until its data ends.
class open_ended_training final : public scripted_training {
public:
  using scripted_training::scripted_training;

  std::optional<step_number> last_step() const override { return std::nullopt; }
  void skip_to(batch_number next_batch) override { at_.next_batch = next_batch; }
  void scale_rates(double scale) override { rate_scale_ = scale; }
  bool can_restore() const override { return !lines.lags; }
  std::unique_ptr<scoring_model> inline_scorer(const job_id& job) override;
  /// Scripted replicas have no way to tell each other, so they all go on to the end of their range.
  void pause() override { paused_ = setup.crew.empty(); }

  std::optional<step_number> hold_due() const override {
    return lines.holds_every && setup.crew.empty() ? std::optional{held_at_ + *lines.holds_every} : std::nullopt;
  }

  bool can_examine(step_number /*steps*/) const override { return lines.autopsy != nullptr; }

  void begin_autopsy(const examine_step& order, const held_slot& /*held*/, const checkpoint_opener& /*open*/) override {
    if (const auto found = lines.autopsy(order, setup.place.rank))
      setup.report(step_examined{order.attempt, order.serial, *found});
  }

  held_copy hold() override {
    held_at_ = at_.step;
    return held_copy{.description = {reinterpret_cast<const char*>(&weights), sizeof weights}};
  }

  void restore_held(const held_state& from) override {
    std::ranges::copy(from.copy.description, reinterpret_cast<char*>(&weights));
    go_to(from.position);
  }

  step_result step(step_number until) override {
    if (lines.hangs_on == setup.place.rank) return under_way{};
    asked_ = !asked_;
    if (asked_) {
      paused_ = false;
      setup.wake();
      return under_way{};
    }
    if (ended()) return data_ended{};
    const double rate = rate_scale_ * static_cast<double>(hash_of(joined(setup.config.script().arguments)));
    do {
      if (lines.dies(at_.step + 1)) throw job_error{failure_kind::crash, "its process was killed"};
      make({at_.step + 1, 1, at_.next_batch, 1, rate});
      at_ = {at_.step + 1, at_.next_batch + 1};
      at_.last = lines.foresees_end && ended();
      at_.wants_checkpoint = lines.epoch_batches && at_.next_batch % *lines.epoch_batches == 0;
    } while (at_.step < until && !paused_ && !ended() && !at_.wants_checkpoint);
    return at_;
  }

private:
  bool ended() const { return at_.next_batch >= lines.batches || at_.step == setup.config.train.max_steps; }
  void go_to(const training_position& position) override {
    at_ = {position.step, position.next_batch};
    held_at_ = position.step;
  }

  stepped at_;
  step_number held_at_ = 0;
  double rate_scale_ = 1;
  bool asked_ = false;
  bool paused_ = false;
};

class scripted_scoring final : public batched_scoring {
public:
  scripted_scoring(const script& lines, job_setup setup)
      : batched_scoring{setup.config.engine() == engine_kind::script
                            ? scoring_config{.batch_size = 40}
                            : setup.config.torch().scoring.at(setup.attempt.job)},
        lines_{lines},
        setup_{std::move(setup)} {}

private:
  std::int64_t rows() const override { return lines_.rows; }

  void load(const checkpoint_reader& from) override {
    step_ = from.position().step;
    weights_ = scripted_weights::from(from);
  }

  batch_result score_rows(std::int64_t first_row, std::int64_t count) override {
    batch_result result{.predictions = {{first_row, "0", std::to_string(weights_.history)}}};
    // One batch carries the whole weight, so that a scripted value arrives without rounding.
    const double weight = first_row + count == lines_.rows ? 1 : 0;
    for (const auto& [name, value] : lines_.metrics({setup_, step_, weights_.history}))
      result.metrics[name] = {weight == 0 ? 0 : value, weight};
    return result;
  }

  const script& lines_;
  job_setup setup_;
  step_number step_ = 0;
  scripted_weights weights_;
};

std::unique_ptr<scoring_model> open_ended_training::inline_scorer(const job_id& job) {
  job_setup own = setup;
  own.attempt.job = job;
  return std::make_unique<scripted_scoring>(lines, own);
}

class scripted_engine final : public engine {
public:
  scripted_engine(const script& lines, engine_kind kind) : lines_{lines}, kind_{kind} {}

  bool isolates_tasks() const override { return kind_ == engine_kind::script; }

  task_inspected inspect(const trial_config& config, const inspection_terms& /*terms*/) override {
    task_inspected found{.code_fingerprint = lines_.code, .platform = lines_.platform};
    if (config.engine() == engine_kind::script) {
      found.script.emplace();
      for (const auto& [job, scorer] : config.scorers) found.script->scorers.push_back(job);
      return found;
    }
    for (const auto& [name, set] : config.torch().data)
      found.data[name] = {lines_.rows, lines_.fingerprint, lines_.fingerprint};
    return found;
  }

  std::unique_ptr<training_model> make_training_model(const job_setup& setup, bool /*fresh*/) override {
    setup.report(
        job_spawned{setup.attempt, 1, 0, setup.held ? std::optional{setup.held->position.step} : std::nullopt});
    if (setup.config.engine() == engine_kind::script) return std::make_unique<open_ended_training>(lines_, setup);
    return std::make_unique<planned_training>(lines_, setup);
  }

  std::unique_ptr<scoring_model> make_scoring_model(const job_setup& setup) override {
    setup.report(job_spawned{setup.attempt, 1});
    return std::make_unique<scripted_scoring>(lines_, setup);
  }

private:
  const script& lines_;
  engine_kind kind_;
};

}  // namespace

std::unique_ptr<engine> make_scripted_engine(const script& lines, engine_kind kind) {
  return std::make_unique<scripted_engine>(lines, kind);
}

}  // namespace troupe::testing
