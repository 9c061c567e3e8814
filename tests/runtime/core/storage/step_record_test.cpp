#include "runtime/core/storage/step_record.hpp"

#include <catch2/catch_all.hpp>

#include "runtime/core/base/temporary_folder.hpp"

namespace troupe::testing {
namespace {

std::vector<step_outcome> steps_with_loss(step_number first, step_number last, double loss) {
  std::vector<step_outcome> made;
  for (step_number step = first; step <= last; ++step) made.push_back({.step = step, .loss = loss});
  return made;
}

TEST_CASE("a step's record is the latest that was written, also where it goes on in another file") {
  const temporary_folder folder;
  step_record written{folder.get() / "steps"};
  written.write(steps_with_loss(65'530, 65'540, 1));
  written.write(steps_with_loss(65'535, 65'536, 2));
  step_record read{folder.get() / "steps"};
  std::vector<double> losses;
  for (step_number step = 65'534; step <= 65'537; ++step) losses.push_back(read.at(step).loss);
  CHECK(losses == std::vector<double>{1, 2, 2, 1});
  CHECK(read.at(65'540));
  CHECK(!read.at(65'541));
  CHECK(!read.at(1'000'000));
}

TEST_CASE("of two steps' differences, the one that explains the others is named") {
  const step_trace base{5, 0.1F, std::nan("")};
  CHECK(!differing_part(base, base));
  CHECK(differing_part(base, {6, 0.2F, 1}) == step_part::batch);
  CHECK(differing_part(base, {5, 0.2F, 1}) == step_part::rate);
  CHECK(differing_part(base, {5, 0.1F, 1}) == step_part::loss);
}

}  // namespace
}  // namespace troupe::testing
