#include "runtime/coordinator/policy/rollback_rule.hpp"

#include <catch2/catch_all.hpp>

namespace troupe::testing {
namespace {

/// A trial with a checkpoint every 10 steps, which keeps only those that the rule's floor asks for.
class troubled_trial {
public:
  explicit troubled_trial(const recovery_config& recovery) : recovery_{recovery} { save(0); }

  /// It goes bad there again if only the bad batches are left out.
  std::optional<events::rolled_back> stays_bad(step_number step, std::optional<step_number> spike_from = {}) {
    const auto first = goes_bad(step, spike_from);
    return first && first->good_through ? goes_bad(step, spike_from) : first;
  }

  std::optional<events::rolled_back> goes_bad(step_number step, std::optional<step_number> spike_from = {}) {
    for (step_number next = state.checkpoints.rbegin()->first + 10; next < step; next += 10) save(next);
    bad_ = {.step = step, .next_batch = 1000 + step, .reason = "it went bad", .spike_from = spike_from};
    const auto rollback = rule().after(bad_);
    if (rollback) state.apply(*rollback, {});
    return rollback;
  }

  rollback_rule rule() const { return {recovery_, state, nullptr}; }
  std::string halt_reason() const { return rule().halt_reason(bad_); }

  trial_state state;

private:
  void save(step_number step) {
    state.apply(events::checkpoint_saved{step}, {});
    state.checkpoints.erase(state.checkpoints.begin(), state.checkpoints.lower_bound(rule().floor()));
  }

  recovery_config recovery_;
  loss_out_of_bounds bad_;
};

TEST_CASE("a bad batch is left out alone, and if that does not help the stretch is skipped at no further cost") {
  using steps = std::vector<step_number>;
  const auto [name, allowed, bad, jumps, counted] =
      GENERATE(table<const char*, std::int64_t, steps, jump_map, std::int64_t>({
          {"one bad batch", 3, {55}, {{54, 1055}}, 1},
          {"the first after a checkpoint has no good steps before it", 3, {51}, {{50, 1051}}, 1},
          {"two in different stretches", 3, {25, 55}, {{24, 1025}, {54, 1055}}, 2},
          {"the same step again", 3, {55, 55}, {{50, 1055}}, 1},
          {"soon after", 3, {55, 58}, {{50, 1058}}, 1},
          {"even with no rollback left", 1, {55, 55}, {{50, 1055}}, 1},
          {"a good step that goes bad when it is made again", 3, {55, 53}, {{50, 1055}}, 1},
          {"a bad batch after a skipped stretch", 3, {55, 55, 53}, {{50, 1055}, {52, 1053}}, 2},
      }));
  INFO(name);
  troubled_trial trial{{.max_trials = allowed}};
  for (const step_number step : bad) REQUIRE(trial.goes_bad(step));
  CHECK(trial.state.jumps() == jumps);
  CHECK(trial.state.rollbacks_counted() == counted);
}

TEST_CASE("the good steps are made again at the rate that they had") {
  troubled_trial trial{{.rate_factor = 0.5}};
  trial.goes_bad(55);
  CHECK(trial.rule().rates() == rate_scales{{0, 1}, {54, 0.5}});
  trial.goes_bad(55);
  CHECK(trial.rule().rates() == rate_scales{{0, 1}, {50, 0.5}});
}

TEST_CASE("max_depth takes a trial one checkpoint further back each time that it gets no further") {
  using steps = std::vector<step_number>;
  const auto [name, depth, bad, targets] = GENERATE(table<const char*, std::int64_t, steps, steps>({
      {"the default stays at one checkpoint", 1, {55, 53, 52}, {50, 50, 50}},
      {"each repeat goes one further", 3, {55, 53, 52}, {50, 40, 30}},
      {"the same step has not been passed", 2, {55, 55}, {50, 40}},
      {"up to max_depth", 2, {55, 53, 52, 45}, {50, 40, 40, 40}},
      {"one further than the last, wherever it went bad", 3, {55, 53, 42}, {50, 40, 30}},
      {"passing the step begins the count again", 3, {55, 53, 54, 54}, {50, 40, 50, 40}},
      {"never before the start", 5, {15, 14, 13}, {10, 0, 0}},
      {"nor to what is no longer kept", 2, {55, 53, 42, 43, 43}, {50, 40, 40, 40, 40}},
  }));
  INFO(name);
  troubled_trial trial{{.max_trials = 9, .max_depth = depth}};
  steps found;
  for (const step_number step : bad) found.push_back(trial.stays_bad(step).value().to_step);
  CHECK(found == targets);
}

TEST_CASE("a spike goes back to before its first step, and voids a checkpoint within it") {
  const auto [first, last, target] =
      GENERATE(table<step_number, step_number, step_number>({{51, 53, 50}, {50, 52, 40}, {49, 51, 40}, {48, 50, 40}}));
  troubled_trial trial{{.spike_factor = 3}};
  const events::rolled_back rollback = trial.goes_bad(last, first).value();
  CHECK(rollback.to_step == target);
  CHECK(rollback.voids == (target == 40 && last > 50));
  CHECK(trial.state.checkpoints.rbegin()->first == target);
}

TEST_CASE("skip_batches and rate_factor add up over rollbacks, and a deeper one replaces the jumps after it") {
  troubled_trial trial{{.max_trials = 9, .skip_batches = 7, .rate_factor = 0.5, .max_depth = 2}};
  trial.stays_bad(25);
  trial.stays_bad(55);
  CHECK(trial.state.jumps() == jump_map{{20, 1032}, {50, 1062}});
  CHECK(trial.rule().rates() == rate_scales{{0, 1}, {20, 0.5}, {50, 0.25}});
  trial.goes_bad(54);
  CHECK(trial.state.jumps() == jump_map{{20, 1032}, {40, 1061}});
  CHECK(trial.rule().rates() == rate_scales{{0, 1}, {20, 0.5}, {40, 0.125}});
}

TEST_CASE("a halt names the keys that might have saved the trial") {
  const auto [recovery, second, advice] = GENERATE(table<recovery_config, step_number, std::string>({
      {{.max_trials = 1},
       54,
       "rate_factor = 0.5, max_depth = 3, spike_factor = 3, skip_batches = 100, a higher max_trials"},
      {{.max_trials = 1}, 75, "rate_factor = 0.5, spike_factor = 3, a higher max_trials"},
      {{.max_trials = 1, .spike_factor = 2, .skip_batches = 1, .rate_factor = 0.9, .max_depth = 4},
       54,
       "a lower rate_factor, a higher max_trials"},
  }));
  troubled_trial trial{recovery};
  CHECK(trial.stays_bad(55));
  CHECK(!trial.goes_bad(second));
  CHECK_THAT(trial.halt_reason(), Catch::Matchers::EndsWith("in [recovery]: " + advice));
}

}  // namespace
}  // namespace troupe::testing
