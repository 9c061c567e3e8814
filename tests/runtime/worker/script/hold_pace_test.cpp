#include "runtime/worker/script/hold_pace.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

namespace troupe {
namespace {

TEST_CASE("copies to memory cost under 1% of training, come about as often as that allows, and precede a logged step") {
  const double step_secs = GENERATE(1e-4, 1e-2, 2.0);
  const double copy_secs = GENERATE(1e-4, 1e-2, 0.3);
  const step_number log_every = GENERATE(1, 100);
  CAPTURE(step_secs, copy_secs, log_every);
  hold_pace pace{log_every};
  // It takes two to learn what one costs.
  pace.on_copied(0, copy_secs);
  pace.on_copied(0, copy_secs);
  step_number step = 0;
  for (int copies = 0; copies < 20; ++copies) {
    const step_number copied = step;
    while (pace.due() > step) {
      const step_number count = std::min(pace.due() - step, log_every - (step % log_every));
      step += count;
      pace.on_steps(step, count, static_cast<double>(count) * step_secs);
    }
    const double secs = static_cast<double>(step - copied) * step_secs;
    CHECK(copy_secs < 0.01 * secs);
    CHECK(secs <= (5 * std::max(0.1, 150 * copy_secs)) + (2 * step_secs));
    if (static_cast<double>(log_every) * step_secs <= 0.4) CHECK((step + 1) % log_every == 0);
    pace.on_copied(step, copy_secs);
  }
}

}  // namespace
}  // namespace troupe
