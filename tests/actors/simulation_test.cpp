// Each seed draws a config and a model, runs it once in peace and once through crashes, hangs, delays, repeated and
// stale messages, interrupts, lost nodes, damaged checkpoints, changes of the config, kills of the coordinator,
// power cuts, and a store that fails while machines vanish, and requires the two to end alike. TROUPE_SEEDS=N runs that
// many seeds, and TROUPE_FIRST_SEED=S starts at S. A lone seed prints its journal.
#include <iostream>

#include "runtime/coordinator/store/run_fetcher.hpp"
#include "runtime/coordinator/store/store_writer.hpp"
#include "runtime/core/base/text.hpp"
#include "tests/support/memory_store.hpp"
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
    has_store_ = !damages_ && earlier_sets_.empty() && one_in(3);
  }

  audit in_peace() const {
    memory_file_system disk;
    world{disk, lines_, command_}.run();
    return comparable(audit_run(disk));
  }

  audit in_trouble() {
    memory_file_system& disk = troubled_disk_;
    invocation command = command_;
    command.disorder = &random_;
    troubles_left_ = 1 + static_cast<int>(random_.below(12));
    if (on_nodes_) command.slots = 0;
    lines_.dies = [this](step_number /*step*/) {
      const bool dies = replicas_ == 1 && troubles_left_ > 0 && one_in(12);
      troubles_left_ -= dies ? 1 : 0;
      return dies;
    };
    bool over = false;
    if (!earlier_sets_.empty()) {
      invocation earlier = command;
      earlier.sets.insert(earlier.sets.end(), earlier_sets_.begin(), earlier_sets_.end());
      invoke(disk, earlier);
    }
    while (!over) {
      over = invoke(disk, command);
      if (!over && has_store_) {
        disk = fresh_machine();
      } else if (!over && one_in(2)) {
        disk = disk.after_power_cut(random_);
      }
    }

    audit report = comparable(audit_run(disk, damaged_));
    report.faults.insert(report.faults.end(), faults_.begin(), faults_.end());
    return report;
  }

  /// Of the troubled run.
  const std::string& journal() { return troubled_disk_.contents(path{run_directory} / layout::journal); }

private:
  bool one_in(std::uint64_t odds) { return random_.below(odds) == 0; }
  std::string pick(std::uint64_t low, std::uint64_t high) {
    return std::to_string(low + random_.below(high - low + 1));
  }

  /// Damage that nothing reads stays, and a trial that had ended keeps the config that it ended under.
  audit comparable(audit report) const {
    std::erase_if(report.digest, [&](const std::string& line) {
      return ((damages_ || has_store_ || !earlier_sets_.empty()) && line.find("/checkpoints/") != std::string::npos) ||
             (!earlier_sets_.empty() && line.find(layout::config) != std::string::npos);
    });
    return report;
  }

  void draw_config() {
    std::vector<std::string>& sets = command_.sets;
    const bool sweep = one_in(4);
    const bool open_ended = one_in(3);
    const std::uint64_t steps = 5 + random_.below(sweep ? 11 : 36);
    const std::uint64_t every = 2 + random_.below(8);
    damages_ = one_in(4);
    on_nodes_ = one_in(4);
    // A damaged checkpoint is trained again from an earlier one, so that has to be there.
    sets = {fmt::format("checkpoint.every_steps={}", every),
            "checkpoint.keep=" + (damages_ ? "all" : pick(1, 3)),
            "train.log_every=" + pick(3, 20),
            "recovery.max_trials=" + pick(0, 4),
            "evaler.test.max_backlog=" + pick(1, 5),
            "export.keep_latest=" + pick(0, 2),
            "recovery.max_restarts=13",
            "recovery.hang_timeout_secs=40",
            "objective.metric=evaler.test/loss"};
    if (one_in(2)) sets.push_back("early_stop.window=" + pick(0, 12));
    if (one_in(2)) sets.emplace_back("checkpoint.every_secs=2");
    if (one_in(3)) sets.emplace_back("decoder.test={}");
    draw_engine(open_ended, steps);
    if (one_in(4)) draw_earlier_config(sweep || open_ended ? steps : every * (1 + random_.below(4)), steps);
    if (one_in(2)) draw_rescue();
    if (sweep) draw_sweep(open_ended ? "task.params.rate" : "optimizer.learning_rate");
  }

  void draw_rescue() {
    std::vector<std::string>& sets = command_.sets;
    rescues_ = true;
    sets.push_back("recovery.max_trials=" + pick(1, 8));
    if (one_in(2))
      sets.insert(sets.end(), {"recovery.spike_factor=3", "recovery.spike_steps=" + pick(1, 4),
                               "recovery.spike_window=" + pick(1, 6)});
    if (one_in(2)) sets.push_back("recovery.skip_batches=" + pick(1, 4));
    if (one_in(2)) sets.emplace_back("recovery.rate_factor=0.5");
    if (!one_in(4)) sets.push_back("recovery.max_depth=" + pick(2, 4));
    // A trial that ends lets go of the checkpoints that it had kept for a rollback.
    std::erase_if(earlier_sets_, [](const std::string& set) { return set.starts_with("train.max_steps"); });
  }

  void draw_engine(bool open_ended, std::uint64_t steps) {
    std::vector<std::string>& sets = command_.sets;
    const std::string data = open_ended ? "" : "data='test', ";
    if (one_in(4)) sets.push_back("decoder.skipping={" + data + "mode='latest'}");
    if (one_in(4)) sets.push_back("evaler.throttled={" + data + "throttle_secs=3, start_delay_secs=1}");
    if (open_ended) {
      command_.config = script_config_text;
      lines_.batches = static_cast<batch_number>(steps);
      lines_.foresees_end = one_in(2);
      if (one_in(3)) sets.emplace_back("decoder.within.inline=true");
      if (one_in(3)) lines_.epoch_batches = 3 + random_.below(9);
      if (!one_in(4)) lines_.holds_every = 1 + random_.below(3);
      if (one_in(2)) return;
      command_.slots = replicas_ = 2 + static_cast<int>(random_.below(2));
      sets.push_back(fmt::format("train.replicas={}", replicas_));
      return;
    }
    command_.config = base_config;
    command_.slots = replicas_ = one_in(4) ? 2 + static_cast<int>(random_.below(2)) : 1;
    sets.insert(sets.end(),
                {fmt::format("train.max_steps={}", steps), "train.update_frequency=" + pick(1, 3),
                 "optimizer.schedule={kind='cosine', decay_steps=30, end_rate=1e-5}",
                 fmt::format("train.replicas={}", replicas_), fmt::format("train.batch_size={}", replicas_)});
  }

  /// What the run is first started with. A shorter run ends at a regular checkpoint, so it takes no other ones.
  void draw_earlier_config(std::uint64_t earlier_steps, std::uint64_t steps) {
    earlier_sets_ = {"train.log_every=" + pick(1, 9), "checkpoint.every_secs=" + pick(1, 3),
                     "recovery.max_restarts=20"};
    if (earlier_steps < steps) earlier_sets_.push_back(fmt::format("train.max_steps={}", earlier_steps));
  }

  void draw_sweep(const std::string& key) {
    command_.sets.push_back("sweep={search='random', max_trials=" + pick(2, 5) + ", space={'" + key +
                            "'={uniform=[0, 1]}}}");
    // Pruning is repeatable with one trial at a time only.
    prunes_ = one_in(2);
    if (prunes_) {
      command_.sets.push_back("sweep.asha={factor=2, min_steps=" + pick(1, 4) + "}");
    } else {
      command_.slots *= 1 + static_cast<int>(random_.below(3));
    }
  }

  void draw_model() {
    const auto salt = static_cast<std::int64_t>(random_.next());
    const std::uint64_t rarity = one_in(2) ? 25 : 1000;
    const bool spikes = rescues_;
    const auto strikes = [=](const step_plan& plan, std::int64_t kind) {
      return seed_for(salt, random_use::batch, {plan.first_batch, kind}) % rarity == 0;
    };
    lines_.rows = 7 + static_cast<std::int64_t>(random_.below(90));
    lines_.lags = one_in(2);
    lines_.in_parts = one_in(3);
    lines_.loss = [=](const step_plan& plan, const job_setup& setup) {
      const bool is_struck = setup.crew.empty() || plan.first_batch % std::ssize(setup.crew) == setup.place.rank;
      // Runs of high losses, with NaNs among them.
      const std::uint64_t stretch = seed_for(salt, random_use::batch, {plan.first_batch / 4, -2}) % 12;
      if (spikes && stretch < 2) return stretch == 0 && is_struck && plan.first_batch % 2 == 0 ? not_a_number : 10;
      return is_struck && strikes(plan, setup.attempt.trial) ? not_a_number : 0.1;
    };
    lines_.poisons = [=](const step_plan& plan) { return strikes(plan, -1) && plan.first_batch % 2 == 0; };
    lines_.metrics = [](const script::examination& seen) {
      return metric_map{{"loss", static_cast<double>(seen.weights % 16)}};
    };
  }

  /// Returns whether the run is over.
  bool invoke(memory_file_system& disk, const invocation& command) {
    world run{disk, lines_, command};
    if (on_nodes_ && !run.result()) join_node(run);
    bool killed = false;
    std::optional<store_writer> writer;
    run_imager imager{disk, run_directory, walk_of(disk, [&] { let_run(run); }), false};
    if (has_store_)
      writer.emplace(store_, journal_identity(disk, path{run_directory} / layout::journal), pick(1, 1 << 30));
    run.run_until([&] {
      if (writer && one_in(25) && !mirror(run, imager, *writer)) return killed = true;
      if (run.result()) return true;
      if (one_in(150)) run.skip_to_timer();
      killed = troubles_left_ > 0 && one_in(50) && cause_trouble(run, disk);
      return killed;
    });
    faults_.insert(faults_.end(), run.violations().begin(), run.violations().end());
    return !killed && run.result()->outcome != run_outcome::interrupted;
  }

  void let_run(world& run) {
    while (!run.result() && one_in(3) && run.step()) {
    }
  }

  /// The run goes on meanwhile, and calls fail before or after they take effect. Returns false if the machine goes.
  bool mirror(world& run, run_imager& imager, store_writer& writer) {
    bool is_there = true;
    store_.around_call = [&] {
      let_run(run);
      if (one_in(60)) throw outlet_error{"the store is down"};
      is_there = troubles_left_ <= 0 || !one_in(100);
      if (!is_there) throw outlet_error{"the machine is gone"};
    };
    try {
      writer.send(imager.take(writer.stored(), one_in(8)), false, std::atomic{false});
    } catch (const outlet_error&) {
      troubles_left_ -= is_there ? 0 : 1;
    }
    store_.around_call = [] {};
    return is_there;
  }

  memory_file_system fresh_machine() {
    memory_file_system disk;
    const auto run = run_fetcher{store_, disk, run_directory}.fetch([](const std::string& /*name*/) { return true; });
    if (run && !run->damaged_files.empty()) faults_.push_back("the store lacks " + *run->damaged_files.begin());
    return disk;
  }

  void join_node(world& run) { run.join({.node = fmt::format("node-{}", ++nodes_), .slots = command_.slots}); }

  void damage_a_checkpoint(memory_file_system& disk) {
    std::vector<std::string> names = disk.all_files();
    std::erase_if(names, [](const std::string& name) {
      return !matches_pattern("*/checkpoints/step-*.safetensors", name) || name.ends_with(layout::checkpoint_name(0));
    });
    if (names.empty()) return;
    const std::string& name = names[random_.below(names.size())];
    const std::string in_run = name.substr(name.find('/') + 1);
    if (damaged_.contains(in_run)) return;
    damaged_.insert(in_run);
    disk.contents("/" + name).back() ^= 1;
  }

  /// Returns whether the coordinator dies.
  bool cause_trouble(world& run, memory_file_system& disk) {
    --troubles_left_;
    if (damages_ && one_in(2)) damage_a_checkpoint(disk);
    if (on_nodes_ && one_in(2)) {
      const std::string node = fmt::format("node-{}", nodes_);
      // A node that is leaving still counts for a trial, and pruning is repeatable with one at a time only.
      one_in(2) && !prunes_ ? run.recall(node) : run.lose(node);
      join_node(run);
      return false;
    }
    const std::uint64_t kind = random_.below(10);
    if (kind == 0) run.interrupt();
    if (const auto jobs = run.attempts(); kind >= 4 && !jobs.empty()) {
      const auto& [victim, rank] = jobs[random_.below(jobs.size())];
      if (kind == 4 && (rank == 0 || command_.config == script_config_text)) {
        run.freeze(victim.job.text(), victim.trial, rank);
      } else {
        run.kill(victim.job.text(), victim.trial, rank);
      }
    }
    return kind >= 1 && kind <= 3;
  }

  random_stream random_;
  invocation command_;
  script lines_;
  std::vector<std::string> earlier_sets_;
  int replicas_ = 1;
  bool on_nodes_ = false;
  bool damages_ = false;
  bool has_store_ = false;
  memory_store store_;
  bool rescues_ = false;
  bool prunes_ = false;
  int nodes_ = 0;
  std::set<std::string> damaged_;
  memory_file_system troubled_disk_;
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
    CHECK_NOTHROW(calm = drawn.in_peace());
    CHECK_NOTHROW(troubled = drawn.in_trouble());
    if (setting("TROUPE_SEEDS", 0) == 1) std::cout << drawn.journal();
    CHECK(calm.faults == std::vector<std::string>{});
    CHECK(troubled.faults == std::vector<std::string>{});
    CHECK(differences(troubled.digest, calm.digest) == run_digest{});
  }
}

}  // namespace
}  // namespace troupe::testing
