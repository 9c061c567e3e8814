// bench-trials TRIALS SLOTS: a sweep of scripted trials, each with two checkpoints, an evaluation and two exports.
// The time is all but the workers' own threads, so it includes their actors and the test file system.
#include <fmt/format.h>

#include "bench/usage.hpp"
#include "tests/support/world.hpp"

int main(int count, char** arguments) {
  using namespace troupe;
  if (count != 3) return 2;
  const int trials = std::stoi(arguments[1]);
  const testing::invocation command{.config = fmt::format(R"(
      data.train = {{ inputs = "x", targets = "y" }}
      train.max_steps = 1
      evaler.train = {{}}
      checkpoint.keep = 1
      sweep = {{ search = "random", max_trials = {}, space = {{ "optimizer.learning_rate" = {{ uniform = [0, 1] }} }} }})",
                                                          trials),
                                    .slots = std::stoi(arguments[2]),
                                    .keeps_history = false};
  testing::memory_file_system disk;
  const testing::script lines;
  std::optional<testing::world> run;
  const double seconds = bench::seconds_for([&] { run.emplace(disk, lines, command).run(); });
  if (run->result()->outcome != run_outcome::completed) return 1;
  fmt::print(R"({{"ms_per_trial": {}, "megabytes": {}}})", 1000 * (seconds - run->worker_seconds()) / trials,
             bench::peak_megabytes());
}
