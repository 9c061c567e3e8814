#include <catch2/generators/catch_generators.hpp>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/journal/voiding.hpp"
#include "tests/support/run_fixture.hpp"

namespace troupe::testing {
namespace {

/// Killed once step 20 has its result.
struct killed_run : run_fixture {
  killed_run() {
    set({"train.max_steps=40", "checkpoint.keep=1"});
    start();
    run_to<events::checkpoint_saved>(20);
    run->hold("trainer");
    run->settle();
    run.reset();
  }

  std::map<std::string, std::string> everything() {
    std::map<std::string, std::string> files;
    for (const std::string& name : disk.all_files()) files[name] = disk.contents(name);
    return files;
  }
};

TEST_CASE_METHOD(killed_run, "continuing replays no batch") {
  steps made;
  lines.loss = [&](const step_plan& plan, const job_setup&) {
    return static_cast<double>(made.emplace_back(plan.step));
  };
  finish();
  CHECK(made.front() == 21);
  CHECK(made.size() == 20);
  CHECK(last<events::run_started>().resumed);
}

TEST_CASE_METHOD(killed_run,
                 "if the newest checkpoint is damaged or gone, the one before is used, and its results stay") {
  REQUIRE(on_disk() == steps{10, 20});
  SECTION("damaged") { damage(20); }
  SECTION("gone") { disk.remove(in_run(layout::checkpoint(0, 20))); }
  CHECK(finish() == run_outcome::completed);
  CHECK(steps_of<events::checkpoint_damaged>() == steps{20});
  CHECK(steps_of<events::checkpoint_saved>() == steps{0, 10, 20, 20, 30, 40});
  CHECK(steps_of<events::eval_done>() == steps{10, 20, 30, 40});
  CHECK(weights() == undisturbed_weights());
}

TEST_CASE_METHOD(killed_run, "with no whole checkpoint the run fails, and goes on once one is restored") {
  damage(10);
  damage(20);
  CHECK(finish() == run_outcome::failed);
  CHECK_THAT(run->result()->reason, ContainsSubstring("every checkpoint"));
  damage(10);
  CHECK(finish() == run_outcome::completed);
}

TEST_CASE_METHOD(run_fixture, "a damaged checkpoint that an evaler still needs is trained again") {
  start().hold("evaler.test");
  run->settle();
  damage(20);
  run->release("evaler.test");
  CHECK(run->run() == run_outcome::completed);
  CHECK(steps_of<events::eval_done>() == steps{10, 20, 30});
  CHECK(weights() == undisturbed_weights());
}

TEST_CASE_METHOD(run_fixture, "a repair after training has ended leaves the loss curve whole") {
  start().hold("evaler.test");
  run->settle();
  damage(20);
  run->release("evaler.test");
  REQUIRE(run->run() == run_outcome::completed);
  REQUIRE(steps_of<events::checkpoint_saved>() == steps{0, 10, 20, 30, 20});
  steps curve;
  for (const event& fact : run->journalled()) {
    if (const auto voided = voided_by(fact))
      std::erase_if(curve, [&](step_number step) { return step > voided->after_step; });
    if (const auto* progress = fact.as<events::progress>()) curve.push_back(progress->step);
  }
  CHECK(curve == steps{5, 10, 15, 20, 25, 30});
}

TEST_CASE_METHOD(killed_run,
                 "a torn tail of the journal is dropped, and damage before it is an error that names the line") {
  std::string& journal = disk.contents(in_run(layout::journal));
  SECTION("torn") {
    journal += R"({"seq":99,"event":"checkpoint_sa)";
    CHECK(finish() == run_outcome::completed);
    CHECK(weights() == undisturbed_weights());
  }
  SECTION("damaged") {
    journal[journal.find('\n') + 30] ^= 1;
    const auto before = everything();
    CHECK_THROWS_WITH(start(), ContainsSubstring("events.jsonl:2:"));
    CHECK(everything() == before);
  }
  SECTION("emptied") {
    journal.clear();
    CHECK_THROWS_AS(start(), damaged_file);
    CHECK(on_disk() == steps{10, 20});
  }
}

TEST_CASE_METHOD(run_fixture, "a directory that holds something else is refused and left alone") {
  const std::string name = GENERATE("notes.txt", "config.toml", "events.jsonl");
  make_directories(disk, run_directory);
  write_atomically(disk, in_run(name), "mine\n");
  CHECK_THROWS_AS(start(), input_error);
  CHECK(disk.all_files() == std::vector<std::string>{"run/" + name});
  CHECK(disk.contents(in_run(name)) == "mine\n");
}

TEST_CASE_METHOD(killed_run, "changes that leave it the same run are accepted and journalled") {
  const auto [change, key] = GENERATE(table<std::string, std::string>({
      {"train.max_steps=50", "train.max_steps"},
      {"recovery.max_trials=9", "recovery.max_trials"},
      {"early_stop.window=1000", "early_stop.window"},
      {"checkpoint.keep=all", "checkpoint.keep"},
      {"train.log_every=7", "train.log_every"},
      {"hook=[{on='trial_ended', command=['true']}]", "hook"},
      {"evaler.test.threads=2", "evaler.test.threads"},
      {"decoder.test={}", "decoder.test"},
      {"evaler.second.data=test", "evaler.second"},
      {"data.train.inputs=moved/x", "data.train.inputs"},
  }));
  set({change});
  CHECK(finish() == run_outcome::completed);
  CHECK(all<events::config_changed>().at(0).key == key);
  CHECK(start().was_already_finished());
}

TEST_CASE_METHOD(killed_run, "any other change is refused, naming the key and both values, and nothing is touched") {
  const auto [change, message] = GENERATE(table<std::string, std::string>({
      {"optimizer.learning_rate=0.5", "optimizer.learning_rate: was 0.001 when this run started, and is now 0.5"},
      {"task.hidden=[8]", "task.hidden: was [256, 128] when this run started, and is now [8]"},
      {"seed=1", "seed: was 0"},
      {"train.max_steps=35", "train.max_steps: was 40"},
      {"train.max_epochs=0.3", "would shorten the run"},
      {"checkpoint.every_steps=5", "checkpoint.every_steps: was 10"},
      {"objective.goal=max", "objective.goal"},
      {"data.valid.holdout={from='train', fraction=0.1}", "data.valid: was not set"},
  }));
  set({change});
  const auto before = everything();
  CHECK_THROWS_WITH(start(), ContainsSubstring(message));
  CHECK(everything() == before);
}

TEST_CASE_METHOD(killed_run, "an edit to the run's own config.toml is a change like any other") {
  std::string& own = disk.contents(in_run(layout::config));
  const auto edit = [&](const std::string& from, const std::string& to) {
    command = {.config = own.replace(own.find(from), from.size(), to)};
  };
  edit("learning_rate = 0.001", "learning_rate = 0.5");
  CHECK_THROWS_WITH(start(), ContainsSubstring("optimizer.learning_rate: was 0.001"));
  edit("learning_rate = 0.5", "learning_rate = 0.001");
  edit("max_steps = 40", "max_steps = 50");
  finish();
  CHECK(last<events::config_changed>().key == "train.max_steps");
}

TEST_CASE_METHOD(run_fixture, "a run that was extended cannot be shortened again") {
  finish();
  set({"train.max_steps=100"});
  finish();
  set({"train.max_epochs=0.6"});
  CHECK_THROWS_WITH(start(), ContainsSubstring("would shorten the run"));
}

TEST_CASE_METHOD(run_fixture, "an extension that fails for want of checkpoints leaves the final weights") {
  finish();
  const std::string before = weights();
  disk.remove(in_run(layout::checkpoints(0)));
  set({"train.max_steps=60"});
  CHECK(finish() == run_outcome::failed);
  CHECK(weights() == before);
}

TEST_CASE_METHOD(run_fixture, "a finished trial follows new keep and keep_latest values") {
  finish();
  set({"export.keep_latest=2", "checkpoint.keep=2"});
  CHECK(finish() == run_outcome::completed);
  CHECK(exported("step-") == steps{20, 30});
  CHECK(on_disk() == steps{20, 30});
}

TEST_CASE_METHOD(killed_run, "changed data is refused, and other hardware warns") {
  lines.platform = "other";
  CHECK(start().warnings().size() == 1);
  lines.fingerprint = "changed";
  CHECK_THROWS_WITH(start(), ContainsSubstring("the fingerprint was data, and is now changed"));
}

TEST_CASE_METHOD(run_fixture, "a higher limit is refused where the rate would stay 0, and a fork is named") {
  set({"optimizer.schedule.kind=cosine"});
  finish();
  set({"train.max_steps=50"});
  CHECK_THROWS_WITH(start(), ContainsSubstring("0 from step 30 on") && ContainsSubstring("decay_steps=50"));
}

TEST_CASE_METHOD(run_fixture, "a journal that is cut short at any line costs no checkpoint and no export") {
  set({"train.max_steps=80", "export.keep_latest=1"});
  finish();
  const memory_file_system whole = disk.synced_part();
  const std::string journal = disk.contents(in_run(layout::journal));
  const std::string final_weights = weights();
  const auto saved = [this] {
    std::map<std::string, std::string> files;
    for (const std::string& name : disk.all_files())
      if (name.ends_with(".safetensors")) files[name] = disk.contents(name);
    return files;
  };
  int refused = 0;
  for (std::size_t end = journal.find('\n'); end != std::string::npos; end = journal.find('\n', end + 1)) {
    INFO("cut after " << end << " bytes");
    run.reset();
    disk = whole.synced_part();
    disk.contents(in_run(layout::journal)) = journal.substr(0, end + 1);
    const auto before = saved();
    try {
      const run_outcome outcome = finish();
      CHECK(outcome == run_outcome::completed);
      CHECK(weights() == final_weights);
    } catch (const damaged_file& error) {
      ++refused;
      CHECK_THAT(error.what(), ContainsSubstring("is cut short"));
      CHECK(saved() == before);
    }
  }
  CHECK(refused > 10);
}

TEST_CASE_METHOD(run_fixture, "the user's files survive more training, whatever they are called") {
  set({"export.keep_latest=1"});
  finish();
  const std::vector<std::string> own{"best/tokenizer.json",
                                     "best/model-copy.safetensors",
                                     "notes.partial",
                                     "trials/0/checkpoints/part-0123456789abcdef.safetensors",
                                     "trials/0/checkpoints/step-00000007.safetensors",
                                     "trials/0/exports/final/download.partial",
                                     "trials/0/exports/step-00000030/README.md"};
  // Exported weights, which are no checkpoint.
  const std::string content = weights();
  for (const std::string& name : own) write_atomically(disk, in_run(name), content);
  write_atomically(disk, in_run(layout::checkpoint(0, 40)), content);
  set({"train.max_steps=60"});
  CHECK(finish() == run_outcome::completed);
  for (const std::string& name : own) CHECK(disk.contents(in_run(name)) == content);
  CHECK(disk.contents(in_run(layout::checkpoint(0, 40) + ".yours")) == content);
  CHECK(disk.list(in_run("trials/0/exports/step-00000030")) == std::vector<std::string>{"README.md"});
}

TEST_CASE_METHOD(killed_run, "a finished run that is run again changes nothing") {
  finish();
  const auto before = everything();
  CHECK(start().was_already_finished());
  CHECK(run->result()->outcome == run_outcome::completed);
  CHECK(everything() == before);
}

TEST_CASE_METHOD(run_fixture,
                 "a finished trial goes on with a higher limit, and what was derived at the first start stays") {
  set({"optimizer.schedule.kind=cosine", "optimizer.schedule.end_rate=1e-5"});
  finish();
  set({"train.max_steps=50", "evaler.second.data=test"});
  CHECK(finish() == run_outcome::completed);
  CHECK(exported("final") == steps{30, 50});
  CHECK_THAT(disk.contents(in_run(layout::config)),
             ContainsSubstring("decay_steps = 30") && ContainsSubstring("evaler.test/loss"));
  set({"optimizer.schedule.decay_steps=30", "objective.metric=evaler.test/loss"});
  CHECK(weights() == undisturbed_weights());
}

}  // namespace
}  // namespace troupe::testing
