// Each seed draws a config and a model, runs it once in peace and once through crashes, hangs, delays, repeated and
// stale messages, interrupts, kills of the coordinator and power cuts, and requires the two to end alike.
// TROUPE_SEEDS=N runs that many seeds, and TROUPE_FIRST_SEED=S starts at S.
#include "tests/support/run_audit.hpp"
#include "tests/support/run_fixture.hpp"

namespace troupe::testing {
namespace {

std::uint64_t setting(const char* name, std::uint64_t fallback) {
  const char* text = std::getenv(name);
  return text == nullptr ? fallback : std::stoull(text);
}

class scenario {
public:
  explicit scenario(std::uint64_t seed) : random_{seed} {
    draw_config();
    draw_model();
  }

  audit in_peace() const {
    memory_file_system disk;
    world{disk, lines_, command_}.run();
    return audit_run(disk);
  }

  audit in_trouble() {
    memory_file_system disk;
    invocation command = command_;
    command.disorder = &random_;
    troubles_left_ = 1 + static_cast<int>(random_.below(12));
    while (!invoke(disk, command))
      if (one_in(2)) disk = disk.after_power_cut(random_);
    audit report = audit_run(disk);
    report.faults.insert(report.faults.end(), faults_.begin(), faults_.end());
    return report;
  }

private:
  bool one_in(std::uint64_t odds) { return random_.below(odds) == 0; }
  std::string pick(std::uint64_t low, std::uint64_t high) {
    return std::to_string(low + random_.below(high - low + 1));
  }

  void draw_config() {
    command_.config = base_config;
    std::vector<std::string>& sets = command_.sets;
    const bool sweep = one_in(4);
    sets = {"train.max_steps=" + pick(5, sweep ? 15 : 40),
            "checkpoint.every_steps=" + pick(2, 9),
            "checkpoint.keep=" + pick(1, 3),
            "train.update_frequency=" + pick(1, 3),
            "train.log_every=" + pick(3, 20),
            "recovery.max_trials=" + pick(0, 4),
            "evaler.test.max_backlog=" + pick(1, 5),
            "export.keep_latest=" + pick(0, 2),
            "recovery.max_restarts=13",
            "recovery.hang_timeout_secs=40",
            "objective.metric=evaler.test/loss",
            "optimizer.schedule.kind=cosine"};
    if (one_in(2)) sets.push_back("early_stop.window=" + pick(0, 12));
    if (one_in(2)) sets.emplace_back("checkpoint.every_secs=2");
    if (one_in(3)) sets.emplace_back("decoder.test.batch_size=40");
    if (one_in(4)) sets.emplace_back("decoder.skipping={data='test', mode='latest'}");
    if (one_in(4)) sets.emplace_back("evaler.throttled={data='test', throttle_secs=3, start_delay_secs=1}");
    if (!sweep) return;
    sets.emplace_back("sweep={search='random', max_trials=" + pick(2, 5) +
                      ", space={'optimizer.learning_rate'={uniform=[0, 1]}}}");
    // Pruning is repeatable with one slot only.
    if (one_in(2)) {
      sets.push_back("sweep.asha={factor=2, min_steps=" + pick(1, 4) + "}");
    } else {
      command_.slots = 1 + static_cast<int>(random_.below(3));
    }
  }

  void draw_model() {
    const auto salt = static_cast<std::int64_t>(random_.next());
    const std::uint64_t rarity = one_in(2) ? 25 : 1000;
    const auto strikes = [=](const step_plan& plan, std::int64_t kind) {
      return seed_for(salt, random_use::batch, {plan.first_batch, kind}) % rarity == 0;
    };
    lines_.rows = 7 + static_cast<std::int64_t>(random_.below(90));
    lines_.lags = one_in(2);
    lines_.loss = [=](const step_plan& plan, const job_setup& setup) {
      return strikes(plan, setup.attempt.trial) ? not_a_number : 0.1;
    };
    lines_.poisons = [=](const step_plan& plan) { return strikes(plan, -1) && plan.first_batch % 2 == 0; };
    lines_.metrics = [](const script::examination& seen) {
      return metric_map{{"loss", static_cast<double>(seen.weights % 16)}};
    };
  }

  /// Returns whether the run is over.
  bool invoke(memory_file_system& disk, const invocation& command) {
    world run{disk, lines_, command};
    bool killed = false;
    run.run_until([&] {
      if (run.result()) return true;
      if (one_in(150)) run.skip_to_timer();
      killed = troubles_left_ > 0 && one_in(50) && cause_trouble(run);
      return killed;
    });
    faults_.insert(faults_.end(), run.violations().begin(), run.violations().end());
    return !killed && run.result()->outcome != run_outcome::interrupted;
  }

  /// Returns whether the coordinator dies.
  bool cause_trouble(world& run) {
    --troubles_left_;
    const std::uint64_t kind = random_.below(10);
    if (kind == 0) run.interrupt();
    if (const std::vector<attempt_id> jobs = run.attempts(); kind >= 4 && !jobs.empty()) {
      const attempt_id& victim = jobs[random_.below(jobs.size())];
      if (kind == 4) {
        run.freeze(victim.job, victim.trial);
      } else {
        run.kill(victim.job, victim.trial);
      }
    }
    return kind >= 1 && kind <= 3;
  }

  random_stream random_;
  invocation command_;
  script lines_;
  int troubles_left_ = 0;
  std::vector<std::string> faults_;
};

TEST_CASE("whatever happens, a run ends as it would have undisturbed", "[simulation]") {
  const std::uint64_t first = setting("TROUPE_FIRST_SEED", 0);
  for (std::uint64_t seed = first; seed < first + setting("TROUPE_SEEDS", 200); ++seed) {
    INFO("to repeat: TROUPE_FIRST_SEED=" << seed << " TROUPE_SEEDS=1 build/bin/troupe-tests [simulation]");
    scenario drawn{seed};
    audit calm;
    audit troubled;
    REQUIRE_NOTHROW(calm = drawn.in_peace());
    REQUIRE_NOTHROW(troubled = drawn.in_trouble());
    REQUIRE(calm.faults == std::vector<std::string>{});
    REQUIRE(troubled.faults == std::vector<std::string>{});
    REQUIRE(differences(troubled.digest, calm.digest) == run_digest{});
  }
}

}  // namespace
}  // namespace troupe::testing
