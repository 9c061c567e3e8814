#include "runtime/worker/loops/replicated_training.hpp"

#include <fmt/format.h>

#include "runtime/worker/loops/replica_rules.hpp"

namespace troupe {
namespace {

/// Sends orders to the followers, and keeps each replica's answer to the last.
class crew_link {
public:
  explicit crew_link(const job_setup& setup) : setup_{setup}, answers_(setup.crew.size()) {}

  void order(replica_order next) {
    next.attempt = setup_.attempt;
    next.serial = ++orders_;
    for (replica_answer& answer : answers_) answer = {.serial = answer.serial};
    setup_.report(std::move(next));
  }

  void hear(const replica_answer& answer) {
    replica_answer& last = answers_.at(static_cast<std::size_t>(answer.rank));
    if (answer.serial > last.serial) last = answer;
  }

  replica_answer& own() { return answers_.front(); }
  std::vector<replica_answer>& answers() { return answers_; }
  bool all_done() const { return std::ranges::all_of(answers_, &replica_answer::done); }

private:
  const job_setup& setup_;
  std::int64_t orders_ = 0;
  std::vector<replica_answer> answers_;
};

/// It runs on every replica, so it may use collectives. Rank 0's result counts.
class replicated_scoring final : public scoring_model {
public:
  replicated_scoring(std::unique_ptr<scoring_model> own, job_id job, crew_link& crew)
      : own_{std::move(own)}, job_{std::move(job)}, crew_{crew} {}

  void begin(const checkpoint_reader& checkpoint, writable_file* rows) override {
    crew_.order({.task = replica_task::score, .step = checkpoint.position().step, .scorer = job_});
    own_->begin(checkpoint, rows);
  }

  /// All replicas have taken the same snapshots.
  bool begin_in_place(step_number step, writable_file* rows) override {
    if (!own_->begin_in_place(step, rows)) return false;
    crew_.order({.task = replica_task::score, .step = step, .scorer = job_});
    return true;
  }

  scoring_result advance() override {
    if (!crew_.own().done) {
      result_ = own_->advance();
      crew_.own().done = std::holds_alternative<scored>(result_);
      if (!crew_.own().done) return result_;
    }
    return crew_.all_done() ? result_ : under_way{};
  }

private:
  std::unique_ptr<scoring_model> own_;
  job_id job_;
  crew_link& crew_;
  scoring_result result_;
};

class replicated_training final : public training_model {
public:
  replicated_training(std::unique_ptr<training_model> own, const job_setup& setup)
      : own_{std::move(own)}, setup_{setup}, crew_{setup}, slow_{setup.crew.size()} {}

  std::optional<step_number> last_step() const override { return own_->last_step(); }
  std::optional<step_number> checkpoint_every() const override { return own_->checkpoint_every(); }

  step_result step(step_number until) override {
    if (!std::exchange(stepping_, true)) order_steps(until);
    if (!crew_.own().done) step_own(until);
    throw_any_failure();
    if (!crew_.all_done()) return under_way{std::ranges::any_of(crew_.answers(), &replica_answer::waits_for_troupe)};
    stepping_ = false;
    return pool_steps();
  }

  /// The scripts tell each other, so that all stop after the same step.
  void pause() override { own_->pause(); }
  std::vector<step_outcome> take_outcomes(bool /*wait*/) override { return std::exchange(outcomes_, {}); }

  void skip_to(batch_number next_batch) override {
    jump_ = next_batch;
    own_->skip_to(next_batch);
  }

  void scale_rates(double scale) override {
    rate_scale_ = scale;
    own_->scale_rates(scale);
  }

  void set_lineage(std::uint64_t lineage) override {
    lineage_ = lineage;
    own_->set_lineage(lineage);
  }

  std::string replay_terms() const override { return own_->replay_terms(); }

  void try_step(step_number step) override {
    order_steps(step);
    own_->try_step(step);
  }

  void capture(snapshot& into) override {
    crew_.order({.task = replica_task::capture});
    own_->capture(into);
  }

  void restore(const checkpoint_reader& from) override {
    crew_.order({.task = replica_task::restore, .step = from.position().step});
    own_->restore(from);
  }

  std::optional<step_number> hold_due() const override { return own_->hold_due(); }

  held_copy hold() override {
    crew_.order({.task = replica_task::hold});
    return own_->hold();
  }

  void restore_held(const held_state& from) override {
    crew_.order({.task = replica_task::restore_held});
    own_->restore_held(from);
  }

  metric_map take_usage() override { return own_->take_usage(); }
  bool uses_gpu() const override { return own_->uses_gpu(); }
  bool can_examine(step_number steps) const override { return own_->can_examine(steps); }
  void begin_autopsy(const examine_step& order, const held_slot& held, const checkpoint_opener& open) override {
    own_->begin_autopsy(order, held, open);
  }

  void check_idle() override { own_->check_idle(); }
  bool can_restore() const override { return !stepping_ && own_->can_restore(); }
  void give_result(const result_given& result) override { own_->give_result(result); }
  void hear_follower(const replica_answer& answer) override { crew_.hear(answer); }

  std::unique_ptr<scoring_model> inline_scorer(const job_id& job) override {
    return std::make_unique<replicated_scoring>(own_->inline_scorer(job), job, crew_);
  }

  void resume_after_scoring(const checkpoint_reader& own) override {
    crew_.order({.task = replica_task::resume_after_scoring, .step = own.position().step});
    own_->resume_after_scoring(own);
  }

  bool resume_in_place(step_number own_step) override {
    if (!own_->resume_in_place(own_step)) return false;
    crew_.order({.task = replica_task::resume_after_scoring, .step = own_step});
    return true;
  }

  std::optional<next_phase> take_next_phase() override {
    output_.reset();
    return own_->take_next_phase();
  }

  void begin_finishing(const finish_training& order, const checkpoint_reader& last,
                       const checkpoint_reader* best) override {
    crew_.order({.task = replica_task::finish, .finish = order});
    own_->begin_finishing(order, last, best);
  }

  std::optional<std::string> finish() override {
    if (!output_) output_ = own_->finish();
    crew_.own().done = output_.has_value();
    return crew_.all_done() ? output_ : std::nullopt;
  }

private:
  void order_steps(step_number until) {
    crew_.order({.task = replica_task::train,
                 .step = until,
                 .skip_to = std::exchange(jump_, {}),
                 .rate_scale = rate_scale_,
                 .lineage = lineage_});
  }

  void step_own(step_number until) {
    replica_answer& own = crew_.own();
    try {
      const step_result result = call_task([&] { return own_->step(until); });
      if (const auto* busy = std::get_if<under_way>(&result)) {
        own.waits_for_troupe = busy->waits_for_troupe;
        return;
      }
      if (const auto* made = std::get_if<stepped>(&result)) own.made = *made;
    } catch (const std::exception& error) {
      const auto* script = dynamic_cast<const failure_at_step*>(&error);
      own.failure = {kind_of(error), script != nullptr ? script->step() : until, error.what()};
    }
    own.done = true;
    own.waits_for_troupe = false;
    own.outcomes = own_->take_outcomes(true);
  }

  /// When one replica fails, the others lose touch with it or wait for ever. So its account is the one that counts.
  void throw_any_failure() {
    std::vector<replica_answer>& answers = crew_.answers();
    auto failed = std::ranges::find_if(answers, [](const replica_answer& answer) {
      return answer.failure && answer.failure->kind != failure_kind::lost_peer;
    });
    if (failed == answers.end() && crew_.all_done())
      failed = std::ranges::find_if(answers, [](const replica_answer& answer) { return answer.failure.has_value(); });
    if (failed == answers.end()) return;
    const auto& [kind, step, text] = failed->failure.value();
    const auto rank = static_cast<int>(failed - answers.begin());
    // Its earlier steps were fine, or the replicas would have stopped there.
    for (step_outcome& outcome : failed->outcomes) {
      outcome.replica = rank;
      if (kind != failure_kind::lost_peer && outcome.step >= step) outcomes_.push_back(outcome);
    }
    throw failure_at_step{kind == failure_kind::lost_peer ? failure_kind::crash : kind,
                          fmt::format("rank {}: {}", rank, text), step};
  }

  step_result pool_steps() {
    const replica_answer& own = crew_.own();
    for (const replica_answer& answer : crew_.answers())
      if (answer.made.has_value() != own.made.has_value() || answer.outcomes.size() != own.outcomes.size())
        throw job_error{failure_kind::misuse, fmt::format("rank {} has made other steps than rank 0\n  fix: give "
                                                          "every rank the same loop, with as many batches",
                                                          answer.rank)};
    if (!own.made) return data_ended{};
    stepped all = *own.made;
    std::vector<std::vector<step_outcome>> outcomes;
    std::vector<dwell_counts> dwells;
    for (replica_answer& answer : crew_.answers()) {
      const stepped& made = answer.made.value();
      all.next_batch = std::max(all.next_batch, made.next_batch);
      all.wants_checkpoint = all.wants_checkpoint || made.wants_checkpoint;
      outcomes.push_back(std::move(answer.outcomes));
      dwells.push_back(made.dwell);
    }
    std::ranges::move(pooled(outcomes, setup_.config.recovery), std::back_inserter(outcomes_));
    for (const auto& [rank, share] : slow_.add(dwells, std::ssize(outcomes.front()))) warn_of_slow(rank, share);
    return all;
  }

  void warn_of_slow(int rank, double share) const {
    const std::string& node = setup_.crew.at(static_cast<std::size_t>(rank)).node;
    setup_.report(job_warning{
        setup_.attempt,
        fmt::format("rank {}{} is steadily slower than the others, which wait for it about {:.0f}0% of the time\n  "
                    "fix: look at its data, its device and what else runs on its machine",
                    rank, node == local_node ? "" : " on " + node, 10 * std::min(share, 0.9))});
  }

  std::unique_ptr<training_model> own_;
  const job_setup& setup_;
  crew_link crew_;
  slow_replicas slow_;
  bool stepping_ = false;  // It stays so after a failure.
  std::optional<batch_number> jump_;
  double rate_scale_ = 1;
  std::uint64_t lineage_ = 0;
  std::vector<step_outcome> outcomes_;
  std::optional<std::string> output_;
};

}  // namespace

std::unique_ptr<training_model> with_followers(std::unique_ptr<training_model> own, const job_setup& setup) {
  if (setup.crew.empty()) return own;
  return std::make_unique<replicated_training>(std::move(own), setup);
}

}  // namespace troupe
