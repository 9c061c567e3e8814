// A resolved config is read again, by workers and by the command that continues the run.
#include "runtime/core/config/stored_config.hpp"

#include <catch2/catch_all.hpp>

#include "runtime/core/config/config_changes.hpp"
#include "tests/support/configs.hpp"

namespace troupe::testing {
namespace {

constexpr const char* paths_of_a_task = R"(train.max_steps = 1
task = { kind = "python", file = "net.py", class = "Net", files = ["a", "${$}{b}"] }
data.train = { inputs = "x.npy", targets = "y.npy" }
data.more.python = "net.py:rows"
hook = [{ on = "exported", command = ["true"] }]
)";

TEST_CASE("paths mean the same in the resolved config, whatever their folder is called") {
  const std::string folder = GENERATE("/cost${q3}", "/${HOME}", "/a$${b}${", "/${$}", "/$5 {x}");
  const trial_config first = parse_trial_config(config_document::parse(paths_of_a_task, folder + "/c.toml"));
  const trial_config again = parse_trial_config(to_toml(first.resolved));
  CHECK(again.resolved == first.resolved);
  CHECK(again.torch().task.files == std::vector<std::string>{folder + "/a", folder + "/${b}"});
  CHECK(again.torch().data.at("train").inputs == folder + "/x.npy");
  CHECK(again.torch().data.at("more").python == folder + "/net.py:rows");
  CHECK(again.hooks.at(0).directory == folder + "/");

  const char* script = "task = { kind = 'script', file = 'train.py', python = 'env/python' }";
  const json resolved = parse_trial_config(config_document::parse(script, folder + "/c.toml")).resolved;
  CHECK(parse_trial_config(to_toml(resolved)).script().directory == folder);
  CHECK(parse_trial_config(to_toml(resolved)).script().python == folder + "/env/python");
}

TEST_CASE("a path or a value that is not UTF-8 is refused, since the stored config would hold another") {
  CHECK_THAT(input_error_of([] { parse_trial_config(config_document::parse(paths_of_a_task, "/caf\xe9/c.toml")); }),
             Catch::Matchers::ContainsSubstring("task.file: the path /café/net.py is not in UTF-8"));
  CHECK_THAT(input_error_of([] { config_with({"task.init_from=caf\xe9"}); }),
             Catch::Matchers::ContainsSubstring("not in UTF-8"));
}

TEST_CASE("a run from before the data's checks goes on without them, and a new one has them") {
  const config_document document = config_document::parse(
      std::string{least_config} + "[data.table]\nfile = 't.csv'\ntarget = 'y'\n[train]\nmax_steps = 1", "/c.toml");
  const auto lenient = [](const trial_config& config) {
    const data_configs data = parse_trial_config(to_toml(config.resolved)).torch().data;
    return std::pair{data.at("train").allow_non_finite, data.at("table").merge_spellings};
  };
  json stored = parse_trial_config(document).resolved;
  CHECK(lenient(parse_trial_config(document, {.previous = &stored})) == std::pair{false, false});
  stored["data"]["train"].erase("allow_non_finite");
  stored["data"]["table"].erase("merge_spellings");
  stored["recovery"].erase("max_depth");
  CHECK(upgrade_stored_config(stored, 2) == stored);
  stored = upgrade_stored_config(stored, 1);
  const run_config continued{document, {.previous = &stored}};
  CHECK(lenient(continued.first()) == std::pair{true, true});
  CHECK(accepted_changes(stored, continued.resolved(), continued).empty());
}

}  // namespace
}  // namespace troupe::testing
