#include "runtime/core/config/config_changes.hpp"

#include <catch2/catch_all.hpp>

#include "tests/support/configs.hpp"

namespace troupe::testing {
namespace {

enum class allowed { on_continuing, in_a_fork, never };

TEST_CASE("each key's rule decides whether a run, or only a fork, may go on with another value") {
  using sets = std::vector<std::string>;
  using enum allowed;
  const std::string other_set = "data.more={inputs='a.npy', targets='b.npy'}";
  const std::string holdout = "data.valid.holdout={from='train', fraction=0.1}";
  const std::string module = "task={kind='python', class='Net', file='a/net.py', params={device=1}}";
  const auto [before, after, expected] = GENERATE_REF(table<sets, sets, allowed>({
      {{}, {"train.log_every=7", "recovery.max_depth=2", "train.threads=3"}, on_continuing},
      {{}, {"train.max_steps=2000"}, on_continuing},
      {{}, {"train.max_steps=10"}, in_a_fork},
      {{}, {"train.replicas=2"}, on_continuing},
      {{"train.batch_size_per_device=4"}, {"train.batch_size_per_device=4", "train.replicas=2"}, never},
      {{}, {"evaler.train={}", "early_stop.window=5"}, on_continuing},
      {{"evaler.train={}", "early_stop.window=5"}, {"evaler.train={}"}, on_continuing},
      {{"evaler.train={}"}, {}, in_a_fork},
      {{}, {"hook=[{on='exported', command=['true']}]"}, on_continuing},
      {{}, {other_set}, on_continuing},
      {{other_set}, {}, in_a_fork},
      {{}, {holdout}, never},
      {{holdout}, {}, never},
      {{}, {"data.train.inputs=elsewhere/z.npy"}, on_continuing},
      {{module}, {module, "task.file=b/net.py"}, on_continuing},
      {{module}, {module, "task.file=a/other.py"}, in_a_fork},
      {{module}, {module, "task.params.device=2"}, in_a_fork},
      {{}, {"optimizer.learning_rate=0.5", "seed=1", "optimizer.group.a.match=['*']"}, in_a_fork},
      {{}, {"optimizer.name=sgd"}, never},
      {{}, {"train.batch_size=32"}, never},
  }));
  CAPTURE(before, after);
  const json stored = run_config_with("", before).resolved();
  const run_config wanted = run_config_with("", after);
  CHECK(input_error_of([&] { accepted_changes(stored, wanted.resolved(), wanted); }).empty() ==
        (expected == on_continuing));
  CHECK(input_error_of([&] { fork_goes_on_alike(stored, wanted.resolved(), wanted); }).empty() == (expected != never));
}

}  // namespace
}  // namespace troupe::testing
