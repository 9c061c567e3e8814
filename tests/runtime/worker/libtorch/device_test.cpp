#include "runtime/worker/libtorch/engine/device.hpp"

#include <ATen/ATen.h>
#include <catch2/catch_all.hpp>

#include "runtime/worker/libtorch/engine/gpu_memory.hpp"
#include "runtime/worker/libtorch/engine/replica_group.hpp"
#include "tests/support/configs.hpp"
#include "tests/support/scratch_folder.hpp"

namespace troupe::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("memory for a GPU's snapshot has the size that was asked for") {
  const std::int64_t size = GENERATE(0, 1, (9 << 20) + 3);
  const at::Tensor memory = pinned_bytes(size).fill_(1);
  CHECK(std::cmp_equal(memory.storage().nbytes(), size));
  CHECK(memory.sum().item<std::int64_t>() == size);
}

TEST_CASE("a checkpoint from another GPU draws a warning that names it") {
  const bool from_gpu = GENERATE(false, true);
  const scratch_folder folder;
  const path file = folder.write("checkpoint", "");
  tensor_index index;
  if (from_gpu) index.metadata["gpu"] = "NVIDIA A10, CUDA 12.8, cuDNN 91002";
  write_safetensors(real_file_system(), file, index, [](const auto&) {});
  std::string warning;
  const auto hear = [&](const job_report& report) { warning += std::get<job_warning>(report).text; };
  warn_of_other_gpu(safetensors_reader{real_file_system(), file}, at::kCPU, {.report = hear});
  CHECK(warning.starts_with("the checkpoint is from NVIDIA A10, CUDA 12.8, cuDNN 91002, and this is a CPU") ==
        from_gpu);
  CHECK(warning.empty() != from_gpu);
}

TEST_CASE("a replica's error keeps all its lines, and one in its own set-up is no lost peer") {
  const auto fail = [](const std::string&, const rendezvous::bytes&) { throw std::runtime_error{"error\nits cause"}; };
  const auto [address, kind, text] = GENERATE(table<std::string, failure_kind, std::string>({
      {"127.0.0.1", failure_kind::lost_peer, "error\nits cause"},
      {"192.0.2.77", failure_kind::task_error, "Gloo could not be set up"},  // No interface has it.
  }));
  const job_setup setup{.config = config_with({"train.replicas=2"}),
                        .place = {.address = address},
                        .meeting = std::make_shared<rendezvous>(fail)};
  try {
    const replica_group group{setup, at::kCPU};
    FAIL("the replicas met");
  } catch (const std::exception& error) {
    CHECK(kind_of(error) == kind);
    CHECK_THAT(error.what(), ContainsSubstring(text));
  }
}

}  // namespace
}  // namespace troupe::testing
