#pragma once

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "runtime/core/journal/journal.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "tests/support/world.hpp"

namespace troupe::testing {

using Catch::Matchers::ContainsSubstring;
using steps = std::vector<step_number>;

inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
inline constexpr double infinity = std::numeric_limits<double>::infinity();

inline constexpr const char* base_config = R"(
data.train = { inputs = "x", targets = "y" }
data.test = { inputs = "tx", targets = "ty" }
train = { max_steps = 30, batch_size = 1, log_every = 5 }
checkpoint.every_steps = 10
evaler.test = { batch_size = 50 }
)";

/// With the scripted engine, a loop whose length is not known beforehand.
inline constexpr const char* script_config_text = R"(
task = { kind = "script", file = "train.py" }
train.log_every = 5
checkpoint.every_steps = 10
evaler.test = {}
)";

/// A run directory, and the invocations on it one after another.
struct run_fixture {
  memory_file_system disk;
  script lines;
  invocation command{.config = base_config};
  std::optional<world> run;

  void set(std::initializer_list<std::string> assignments) { command.sets.insert(command.sets.end(), assignments); }

  /// Kills the invocation before, if it is still going.
  world& start() {
    run.reset();
    return run.emplace(disk, lines, command);
  }

  run_outcome finish() { return start().run(); }

  /// By batch, counted from 1. Other batches have a loss of 0.1.
  void losses(const std::map<batch_number, double>& by_batch) {
    lines.loss = [by_batch](const step_plan& plan, const job_setup&) {
      return by_batch.contains(plan.first_batch + 1) ? by_batch.at(plan.first_batch + 1) : 0.1;
    };
  }

  /// By step. Other steps get `otherwise`.
  void results(const std::map<step_number, double>& by_step, double otherwise = 100) {
    lines.metrics = [by_step, otherwise](const script::examination& seen) {
      return metric_map{{"loss", by_step.contains(seen.step) ? by_step.at(seen.step) : otherwise}};
    };
  }

  /// From the journal on disk, over all invocations.
  template <class Body>
  std::vector<Body> all(std::optional<trial_id> trial = {}) {
    std::vector<Body> found;
    read_journal(disk, path{run_directory} / layout::journal, [&](const event& fact) {
      if (fact.as<Body>() != nullptr && (!trial || fact.trial == trial)) found.push_back(*fact.as<Body>());
    });
    return found;
  }

  template <class Body>
  Body last(std::optional<trial_id> trial = {}) {
    const std::vector<Body> found = all<Body>(trial);
    REQUIRE(!found.empty());
    return found.back();
  }

  template <class Body>
  steps steps_of() {
    steps found;
    for (const Body& body : all<Body>()) found.push_back(body.step);
    return found;
  }

  steps exported(std::string_view name) {
    steps found;
    for (const events::exported& made : all<events::exported>())
      if (made.name.starts_with(name)) found.push_back(made.step);
    return found;
  }

  /// Runs until this invocation has journalled such an event at `step`.
  template <class Body>
  void run_to(step_number step) {
    run->run_until([&] {
      return std::ranges::any_of(run->journalled(),
                                 [&](const event& fact) { return fact.as<Body>() && fact.as<Body>()->step == step; });
    });
  }

  template <class Body>
  void run_to_next() {
    const auto from = std::ssize(run->journalled());
    run->run_until([&] {
      return std::any_of(run->journalled().begin() + from, run->journalled().end(),
                         [](const event& fact) { return fact.as<Body>(); });
    });
  }

  static path in_run(const std::string& name) { return path{run_directory} / name; }

  steps on_disk(trial_id trial = 0) {
    steps found;
    for (const std::string& name : disk.list(in_run(layout::checkpoints(trial))))
      if (const auto step = layout::step_in(name)) found.push_back(*step);
    return found;
  }

  bool has_export(const std::string& name) {
    return disk.exists(in_run(layout::export_folder(0, name)) / layout::weights);
  }

  std::string weights(const std::string& name = "final", trial_id trial = 0) {
    return disk.contents(in_run(layout::export_folder(trial, name)) / layout::weights);
  }

  /// Of the same command, left alone on a disk of its own.
  std::string undisturbed_weights() const {
    run_fixture twin{.lines = lines, .command = command};
    REQUIRE(twin.finish() == run_outcome::completed);
    return twin.weights();
  }

  void damage(step_number step) { disk.contents(in_run(layout::checkpoint(0, step))).back() ^= 1; }
};

}  // namespace troupe::testing
