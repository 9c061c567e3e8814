#include "runtime/platform/process/gpus.hpp"

#include <catch2/catch_all.hpp>

#include "runtime/core/base/text.hpp"
#include "tests/support/configs.hpp"

namespace troupe::testing {
namespace {

TEST_CASE("a list of GPUs is read as CUDA reads it") {
  const auto [listed, wanted] = GENERATE(table<std::string, std::string>({
      {"", ""},
      {"-1", ""},
      {"NoDevFiles", ""},
      {"2, 0", "2, 0"},
      {"0,2,-1,1", "0, 2"},
      {"0,,1", "0"},
      {"1,1", ""},
      {"GPU-8932f937,MIG-c6d4f1ef", "GPU-8932f937, MIG-c6d4f1ef"},
  }));
  CHECK(joined(gpu_ids(&listed)) == wanted);
}

TEST_CASE("two replicas on one GPU are refused by rank") {
  CHECK(input_error_of([] { check_own_gpus({"a", "b", "c"}); }).empty());
  CHECK_THAT(input_error_of([] { check_own_gpus({"a", "b", "c", "b"}); }),
             Catch::Matchers::StartsWith("train.replicas: ranks 1 and 3 would share a GPU"));
}

}  // namespace
}  // namespace troupe::testing
