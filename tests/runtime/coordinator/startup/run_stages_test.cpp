#include "runtime/coordinator/startup/run_stages.hpp"

#include <catch2/catch_all.hpp>

#include "runtime/coordinator/startup/run_choice.hpp"
#include "tests/support/configs.hpp"
#include "tests/support/scratch_folder.hpp"

namespace troupe::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

/// A script in a real folder, and workers that only say what it is like.
struct starting {
  scratch_folder project;
  path script = project.write("train.py", "first");
  path directory = script.parent_path() / "runs" / "train";
  run_request request{.config = {.file = script}, .directory = directory};
  std::vector<inspection_terms> asked;
  std::optional<job_failed> failure;

  settled_run settle() const { return settle_inputs(load_run(request, directory), request, 2); }

  inspected_run inspect() {
    const inspect_one ask = [this](const trial_config& /*config*/, const inspection_terms& terms) -> inspection_result {
      asked.push_back(terms);
      if (failure) return *failure;
      return task_inspected{.imported_files = {script}, .script = script_facts{.last_step = 10}};
    };
    return inspect_run(settle(), request,
                       {[&](const run_plan&, int) { return inspect_one{ask}; }, [](const path&) { return "abc"; }});
  }

  ready_run open() {
    return open_inspected(inspect(), [](const event& /*fact*/) {});
  }

  void finish() { open().opened.store->apply(commit_of_end); }
  commit commit_of_end{.events = {{events::run_ended{.outcome = run_outcome::completed}}}};
};

TEST_CASE_METHOD(starting, "only the last stage of start-up makes the run directory") {
  inspected_run inspected = inspect();
  CHECK(!std::filesystem::exists(directory));
  CHECK(inspected.run.plan.slots == 2);
  CHECK(inspected.run.plan.inputs.commit == "abc");

  std::vector<event> recalled;
  const ready_run ready = open_inspected(std::move(inspected), [&](const event& fact) { recalled.push_back(fact); });
  CHECK(recalled.at(0).as<events::run_started>() != nullptr);
  CHECK(read_whole(real_file_system(), directory / ready.plan->inputs.copy / "train.py") == "first");
}

TEST_CASE_METHOD(starting, "a command that is wrong leaves nothing behind") {
  using change = std::function<void(starting&)>;
  const auto [spoil, words] = GENERATE(table<change, std::string>({
      {[](starting& it) { it.request.config.assignments = {"train.max_stepz=1"}; }, "no such key"},
      {[](starting& it) { it.failure = {.kind = failure_kind::misuse, .text = "it has no loop"}; }, "it has no loop"},
      {[](starting& it) { it.request.jobs = {"evaler.absent"}; }, "the config has no job"},
      {[](starting& it) { it.request.config.assignments = {"train.node=far"}; }, "can join this run"},
      {[](starting& it) { it.request.config.assignments = {"train.replicas=3"}; }, "a trainer needs 3 slots"},
  }));
  spoil(*this);
  CHECK_THAT(input_error_of([this] { open(); }), ContainsSubstring(words));
  CHECK(!std::filesystem::exists(directory));
}

TEST_CASE_METHOD(starting, "the inspected script may go on as the trainer only if that starts here and at once") {
  const bool is_queued = request.queued = GENERATE(false, true);
  inspect();
  CHECK(asked.at(0).run_directory.empty() == is_queued);
}

TEST_CASE_METHOD(starting, "after an edit, the command says which inputs the run goes on with") {
  const std::string id = open().plan->script.run_id;
  project.write("train.py", "second");
  CHECK_THAT(input_error_of([this] { settle(); }), ContainsSubstring("changed since this run began: train.py"));

  const auto [way, is_queued, text] =
      GENERATE(table<on_changes, bool, std::string>({{on_changes::as_it_was, false, "first"},
                                                     {on_changes::refuse, true, "first"},
                                                     {on_changes::accept, true, "second"}}));
  request.if_changed = way;
  request.queued = is_queued;
  const ready_run ready = open();
  CHECK(ready.plan->script.run_id == id);
  CHECK(read_whole(real_file_system(), directory / ready.plan->inputs.copy / "train.py") == text);
}

TEST_CASE_METHOD(starting, "a finished script is not inspected again, unless it is made longer") {
  finish();
  CHECK(open().opened.store == nullptr);
  CHECK(asked.size() == 1);
  request.config.assignments = {"train.max_steps=20"};
  CHECK(settle().source == input_source::as_they_are);
}

TEST_CASE_METHOD(starting, "a directory is refused if it is a file, or its name is not UTF-8") {
  request.directory = script;
  CHECK_THAT(input_error_of([this] { directory_for(request); }), ContainsSubstring("this is a file"));
  request.directory = "caf\xe9";
  CHECK_THAT(input_error_of([this] { directory_for(request); }), ContainsSubstring("café is not in UTF-8"));
}

}  // namespace
}  // namespace troupe::testing
