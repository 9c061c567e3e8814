#include "tests/support/scripted_engine.hpp"

#include <bit>

#include "runtime/core/base/random.hpp"

namespace troupe::testing {
namespace {

struct scripted_weights {
  std::uint64_t history = 0;
  double level = 0;
  double mask = -std::numeric_limits<double>::infinity();  // Not finite from the start, and no fault.

  static scripted_weights from(const checkpoint_reader& checkpoint) {
    scripted_weights weights;
    checkpoint.read(*checkpoint.find("model.history"), {reinterpret_cast<char*>(&weights.history), 8});
    checkpoint.read(*checkpoint.find("model.level"), {reinterpret_cast<char*>(&weights.level), 8});
    return weights;
  }
};

class scripted_learner final : public learner {
public:
  scripted_learner(const script& lines, job_setup setup) : lines_{lines}, setup_{std::move(setup)} {}

  void step(const step_plan& plan) override {
    outcomes_.push_back({.loss = lines_.loss(plan, setup_), .weight = 1});
    weights_.history = seed_for(static_cast<std::int64_t>(weights_.history), random_use::weights,
                                {plan.first_batch, plan.batches, std::bit_cast<std::int64_t>(plan.learning_rate)});
    if (lines_.poisons(plan)) weights_.level = std::numeric_limits<double>::infinity();
  }

  std::vector<step_outcome> take_outcomes(bool wait) override {
    return wait || !lines_.lags ? std::exchange(outcomes_, {}) : std::vector<step_outcome>{};
  }

  void capture(snapshot& into) override {
    into.index.tensors = {{.name = "model.history", .type = element_type::u64},
                          {.name = "model.level", .type = element_type::f64},
                          {.name = "model.mask", .type = element_type::f64}};
    const auto copy = std::make_shared<scripted_weights>(weights_);
    into.data = {reinterpret_cast<char*>(copy.get()), static_cast<std::size_t>(into.index.lay_out())};
    into.memory = copy;
  }

  /// Rank 0 has the whole of a scripted model.
  void follow(const std::function<void(step_number)>& /*on_step*/) override {}

  void restore(const checkpoint_reader& from) override { weights_ = scripted_weights::from(from); }

private:
  const script& lines_;
  job_setup setup_;
  scripted_weights weights_;
  std::vector<step_outcome> outcomes_;
};

class scripted_examiner final : public examiner {
public:
  scripted_examiner(const script& lines, job_setup setup) : lines_{lines}, setup_{std::move(setup)} {}

  std::int64_t rows() const override { return lines_.rows; }

  void load(const checkpoint_reader& from) override {
    step_ = from.position().step;
    weights_ = scripted_weights::from(from);
  }

  batch_result examine(std::int64_t first_row, std::int64_t count) override {
    batch_result result{.predictions = {{first_row, "0", std::to_string(weights_.history)}}};
    // One batch carries the whole weight, so that a scripted value arrives without rounding.
    const double weight = first_row + count == lines_.rows ? 1 : 0;
    for (const auto& [name, value] : lines_.metrics({setup_, step_, weights_.history}))
      result.metrics[name] = {weight == 0 ? 0 : value, weight};
    return result;
  }

  void on_end(step_number /*step*/, std::int64_t /*epoch*/, const metric_map& /*metrics*/) override {}

private:
  const script& lines_;
  job_setup setup_;
  step_number step_ = 0;
  scripted_weights weights_;
};

class scripted_engine final : public engine {
public:
  explicit scripted_engine(const script& lines) : lines_{lines} {}

  task_inspected inspect(const trial_config& config, bool /*all_local*/) override {
    task_inspected found{.code_fingerprint = lines_.code, .platform = lines_.platform};
    for (const auto& [name, set] : config.data)
      found.data[name] = {.file_rows = lines_.rows, .fingerprint = lines_.fingerprint};
    return found;
  }

  std::unique_ptr<learner> make_learner(const job_setup& setup, bool /*fresh*/) override {
    return std::make_unique<scripted_learner>(lines_, setup);
  }

  std::unique_ptr<examiner> make_examiner(const job_setup& setup) override {
    return std::make_unique<scripted_examiner>(lines_, setup);
  }

private:
  const script& lines_;
};

}  // namespace

std::unique_ptr<engine> make_scripted_engine(const script& lines) { return std::make_unique<scripted_engine>(lines); }

}  // namespace troupe::testing
