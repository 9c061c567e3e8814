#include <catch2/catch_all.hpp>
#include <fmt/format.h>

#include "tests/support/configs.hpp"
#include "tests/support/scratch_folder.hpp"

namespace troupe::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using words = std::vector<std::string>;

std::string error_in(const std::string& more, const words& assignments = {}) {
  return input_error_of([&] { run_config_with(more, assignments); });
}

TEST_CASE("a mistyped key is refused with its place and a suggestion, wherever it is written") {
  const std::string fix = "optimizer.learning_rte: there is no such key\n  fix: did you mean `learning_rate`?";
  CHECK(error_in("[optimizer]\nlearning_rte = 1") == "/work/net.toml:5: " + fix);
  CHECK(error_in("", {"optimizer.learning_rte=1"}) == "--set optimizer.learning_rte=1: " + fix);
  CHECK(error_in("[evaler.train]\n[sweep.space]\n'optimizer.learning_rte' = [1]") == "/work/net.toml:6: " + fix);
  CHECK_THAT(error_in("[train]\nlearning_rate = 1"), ContainsSubstring("move it to [optimizer]"));
}

TEST_CASE("all the errors of a config are reported together") {
  CHECK_THAT(error_in("[train]\nbatch_size = 'big'\nshufle = true\n[checkpoint]\nkeep = 0"),
             ContainsSubstring("net.toml:5: train.batch_size: expected a whole number") &&
                 ContainsSubstring("net.toml:6: train.shufle") && ContainsSubstring("net.toml:8: checkpoint.keep"));
}

TEST_CASE("a wrong value names the key, what was expected and a fix") {
  const auto [assignment, message] = GENERATE(table<std::string, std::string>({
      {"train.max_steps=1.5", "expected a whole number"},
      {"train.max_steps=0", "at least 1"},
      {"train.shuffle=yes", "expected true or false"},
      {"train.device=gpu", "is not a device"},
      {"train.precision=bf15", "did you mean `bf16`"},
      {"train.data=trian", "did you mean `train`"},
      {"train.data={train=0}", "positive weights"},
      {"task.dropout=1", "below 1"},
      {"task.hidden=[0]", "list of whole numbers"},
      {"task.channels=[8]", "applies only with model = \"convnet\""},
      {"task.kind=python", "task.file: this key is needed"},
      {"optimizer.learning_rate=nan", "expected a number"},
      {"optimizer=3", "expected a table"},
      {"evaler.test={}", "there is no data set `test`"},
      {"evaler.data=train", "this table needs a name"},
      {"evaler.'../x'.data=train", "this name cannot be used"},
      {"early_stop.window=5", "no objective"},
      {"objective.metric=evaler.none/loss", "is not known"},
      {"data.valid.holdout={from='valid', fraction=0.1}", "`valid` is not known"},
      {"data.train.file=t.csv", "has inputs and file"},
      {"data.train.inputs=${TROUPE_NO_SUCH_VARIABLE}/x", "is not set"},
      {"hook=[{on='trial_end', command=['x']}]", "did you mean `trial_ended`"},
      {"hook=[{on='trial_ended', command='x y'}]", "list of texts"},
      {"task={kind='plugin', library='a.so', params={limit=inf}}", "no inf or nan"},
      {"seed", "expected KEY=VALUE"},
  }));
  CHECK_THAT(error_in("", {assignment}), ContainsSubstring(message) && ContainsSubstring("fix: "));
}

TEST_CASE("a whole number is a number, and 1e4 is whole") {
  const trial_config config = config_with({"optimizer.learning_rate=1", "train.max_steps=1e4"});
  CHECK(config.torch().optimizer.learning_rate == 1);
  CHECK(config.train.max_steps == 10000);
}

TEST_CASE("training needs a length") {
  CHECK_THAT(input_error_of([] { parse_trial_config(least_config); }), ContainsSubstring("training has no end"));
}

TEST_CASE("the objective defaults to the sole evaler's loss, and is required with several") {
  CHECK(!config_with({}).objective);
  CHECK(config_with({"evaler.train={}"}).objective.value().name() == "evaler.train/loss");
  CHECK(config_with({"evaler.train={}", "objective.metric=evaler.train/accuracy"}).objective.value().maximise);
  CHECK_THAT(error_in("", {"evaler.train={}", "evaler.b.data=train"}), ContainsSubstring("several evalers"));
  CHECK_THAT(error_in("", {"evaler.train={}", "objective.metric=evaler.train/bleu"}),
             ContainsSubstring("objective.goal"));
}

TEST_CASE("replicas share batch_size, or each get batch_size_per_device") {
  CHECK(config_with({"train.replicas=2", "train.batch_size=4"}).torch().batching.batch_size == 2 * 2);
  CHECK(config_with({"train.replicas=2", "train.batch_size_per_device=4"}).torch().batching.batch_size == 2 * 4);
  CHECK_THAT(error_in("", {"train.replicas=2", "train.batch_size=5"}), ContainsSubstring("cannot be shared evenly"));
  CHECK_THAT(error_in("", {"train.batch_size=4", "train.batch_size_per_device=4"}),
             ContainsSubstring("the same thing"));
}

TEST_CASE("paths are relative to the config, and may use the environment") {
  ::setenv("TROUPE_TEST_DATA", "/data", 1);
  const trial_config config = config_with({"data.train.targets=${TROUPE_TEST_DATA}/y"});
  CHECK(config.torch().data.at("train").inputs == "/work/x.npy");
  CHECK(config.torch().data.at("train").targets == "/data/y");
}

TEST_CASE("the resolved config is itself a valid config, and resolves to itself") {
  const std::string more =
      GENERATE("",
               "[task]\nkind = 'python'\nfile = 'a \"b\".py'\nclass = 'N'\nparams = { a = { 'b.c' = [1, 2.0, 'é\\'] }, "
               "d = 1e-30 }",
               "[optimizer]\nschedule.kind = 'cosine'\n[optimizer.group.a]\nmatch = ['*']\nname = 'sgd'\n[[hook]]\non "
               "= 'exported'\ncommand = ['x']",
               "[evaler.train]\n[sweep.space]\noptimizer.name = ['sgd', 'adam']\n'task.model' = ['convnet', 'mlp']");
  const std::string text = to_toml(run_config_with(more).resolved());
  INFO(text);
  CHECK(nlohmann::json(run_config{config_document::parse(text, "/elsewhere/config.toml")}.resolved()) ==
        nlohmann::json(run_config_with(more).resolved()));
}

TEST_CASE("a config saved by a Windows editor means the same") {
  const scratch_folder folder;
  const auto tree_of = [&](const std::string& bytes) {
    return config_document::load(folder.write("c.toml", bytes)).tree();
  };
  const json clean = tree_of("# é\nseed = 1\n");
  CHECK(tree_of("\xef\xbb\xbf# é\r\nseed = 1\r\n") == clean);
  CHECK(tree_of("# \xe9\rseed = 1") == clean);
  CHECK(tree_of(std::string{"\xff\xfes\0e\0e\0d\0=\0001\0", 14}) == clean);
  CHECK_THAT(input_error_of([&] { tree_of("\nname = “x”"); }),
             ContainsSubstring("c.toml:2") && ContainsSubstring("straight quotes"));
}

TEST_CASE("a config that is too large or too deep is refused at once") {
  const scratch_folder folder;
  const auto error_of = [&](const std::string& text) {
    return input_error_of([&] { config_document::load(folder.write("c.toml", text)); });
  };
  CHECK_THAT(error_of(std::string((1 << 20) + 1, '#')), ContainsSubstring("at most 1 MiB"));
  CHECK_THAT(error_of("a = " + std::string(70, '[') + std::string(70, ']')), ContainsSubstring("64 levels"));
  std::string dotted;
  for (int level = 0; level < 200'000; ++level) dotted += "'a'.";
  CHECK_THAT(error_of(dotted + "a = 1"), ContainsSubstring("64 levels"));
  CHECK(error_of("a = '" + std::string(100, '.') + "' # " + std::string(100, '.')).empty());
}

TEST_CASE("the trainer gets the cores, less up to a quarter of them for its scorers") {
  const auto [cores, scorers, threads] = GENERATE(
      table<int, int, int>({{1, 1, 1}, {2, 0, 2}, {2, 3, 2}, {4, 0, 4}, {4, 3, 3}, {8, 1, 7}, {8, 3, 6}, {64, 3, 8}}));
  std::string text = std::string{least_config} + "[train]\nmax_steps = 1\n";
  for (int index = 0; index < scorers; ++index) text += fmt::format("[decoder.d{}]\ndata = 'train'\n", index);
  CHECK(parse_trial_config(config_document::parse(text, "/work/net.toml"), {.cores = cores}).train.place.threads ==
        threads);
}

TEST_CASE("a grid goes through every combination, and max_trials caps it") {
  const std::string sweep = "[evaler.train]\n[sweep.space]\n'task.dropout' = [0.0, 0.5]\nseed = { int = [1, 3] }\n";
  const run_config config = run_config_with(sweep);
  std::set<std::pair<std::int64_t, double>> seen;
  for (trial_id id = 0; id < config.trials(); ++id)
    seen.emplace(config.trial(id).seed, config.trial(id).torch().task.dropout);
  CHECK(config.trials() == 6);
  CHECK(seen.size() == 6);
  CHECK(config.trial(0).train.place.threads == 1);
  CHECK(run_config_with(sweep, {"sweep.max_trials=4"}).trials() == 4);
}

TEST_CASE("a random search is seeded, stays in its range, and does not depend on max_trials") {
  const std::string sweep =
      "[evaler.train]\n[sweep]\nsearch = 'random'\nmax_trials = 200\n"
      "space = { 'optimizer.learning_rate' = { log_uniform = [1e-4, 1] } }\n";
  const run_config config = run_config_with(sweep);
  int below_the_middle = 0;
  for (trial_id id = 0; id < 200; ++id) {
    const auto rate = config.params(id).front().get<double>();
    REQUIRE((rate >= 1e-4 && rate <= 1));
    below_the_middle += rate < 1e-2 ? 1 : 0;
  }
  CHECK((below_the_middle > 75 && below_the_middle < 125));
  CHECK(run_config_with(sweep, {"sweep.max_trials=8"}).params(7) == config.params(7));
  CHECK(run_config_with(sweep, {"seed=1"}).params(7) != config.params(7));
}

TEST_CASE("a sweep reaches task.params and optimizer groups, in each trial's own copy") {
  const run_config config = run_config_with(R"([evaler.train]
[task]
kind = "plugin"
library = "lib.so"
params = { kept = 1 }
[optimizer.group.head]
match = ["*"]
[sweep.space]
"task.params.width" = [8, 16]
"optimizer.group.head.learning_rate_multiplier" = [2]
)");
  CHECK(config.trial(1).torch().task.params.text == R"({"kept":1,"width":16})");
  CHECK(config.trial(0).torch().task.params.text == R"({"kept":1,"width":8})");
  CHECK(config.trial(1).torch().optimizer.groups.at(0).rule.learning_rate_multiplier == 2);
}

TEST_CASE("a sweep that cannot be valid is refused before anything starts") {
  const auto [sweep, message] = GENERATE(table<std::string, std::string>({
      {"space = { 'task.dropout' = [0.1, 1.5] }", "found `1.5`"},
      {"search = 'random'\nmax_trials = 2\nspace = { 'task.dropout' = { uniform = [0, 2] } }", "found `2`"},
      {"space = { 'task.dropout' = { uniform = [0, 0.5] } }", "continuous range"},
      {"search = 'random'\nspace = { seed = [1] }", "has no end"},
      {"search = 'random'\nmax_trials = 1\nspace = { seed = { log_uniform = [0, 1] } }", "is not a range"},
      {"space = { seed = [] }", "expected a list"},
      {"space = { seed = { int = [0, 100000] } }", "the most is 100000"},
      {"search = 'random'\nmax_trials = 100001\nspace = { seed = [1] }", "at most 100000"},
      {"space = { 'objective.goal' = ['max'] }", "the same for all trials"},
      {"serch = 'grid'", "did you mean `search`"},
  }));
  CHECK_THAT(error_in("[evaler.train]\n[sweep]\n" + sweep), ContainsSubstring(message));
}

}  // namespace
}  // namespace troupe::testing
