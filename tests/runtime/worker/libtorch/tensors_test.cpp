#include "runtime/worker/libtorch/engine/tensors.hpp"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <catch2/catch_all.hpp>

namespace troupe::testing {
namespace {

TEST_CASE("one value that is not finite is found in a tensor of any size, and large finite ones are no alarm") {
  const int threads = GENERATE(1, 2);
  const std::int64_t size = GENERATE(5, 200'001);
  const auto [type, large] =
      GENERATE(table<at::ScalarType, double>({{at::kFloat, 3e38}, {at::kHalf, 6e4}, {at::kDouble, 1e308}}));
  CAPTURE(threads, size, type);
  at::set_num_threads(threads);
  CHECK(is_finite_on_host(at::full({size}, large, type)));
  for (const double bad : {NAN, INFINITY, -INFINITY}) {
    const at::Tensor tensor = at::zeros({size}, type);
    CHECK(is_finite_on_host(tensor));
    tensor[size - 1] = bad;
    CHECK_FALSE(is_finite_on_host(tensor));
  }
}

}  // namespace
}  // namespace troupe::testing
