#include "runtime/core/storage/checkpoint.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <numeric>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/random.hpp"
#include "runtime/core/storage/checkpoint_writer.hpp"
#include "runtime/core/storage/part_plan.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "tests/support/memory_file_system.hpp"

namespace troupe::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

struct byte_tensor {
  std::string name;
  shape sizes;
  std::string bytes;
};

snapshot snapshot_with(const std::vector<byte_tensor>& tensors, std::int64_t least_part_bytes) {
  snapshot state{.least_part_bytes = least_part_bytes};
  const auto memory = std::make_shared<std::string>();
  for (const byte_tensor& tensor : tensors) {
    state.own.index.tensors.push_back({tensor.name, element_type::u8, tensor.sizes});
    *memory += tensor.bytes;
  }
  state.own.index.lay_out();
  state.own.data = *memory;
  state.own.memory = memory;
  return state;
}

struct checkpoint_folder {
  memory_file_system disk;
  std::vector<std::string> written;

  checkpoint_ref save(const std::vector<snapshot>& by_rank) {
    const checkpoint_sink sink = [&](const std::string& part) {
      written.push_back(part.empty() ? layout::checkpoint_name(0) : layout::part_name(part));
      return disk.open_for_writing("/" + written.back(), 0);
    };
    std::vector<saved_share> shares{write_parts(sink, by_rank.front())};
    for (std::size_t rank = 1; rank < by_rank.size(); ++rank)
      shares.push_back(write_follower_parts(sink, by_rank[rank], fingerprints_of(by_rank.front())));
    return write_step(sink, by_rank.front(), shares);
  }

  std::string whole(const std::string& name, const checkpoint_use& use = {}) {
    const checkpoint_reader checkpoint = open_checkpoint(disk, "/", 0, use);
    std::string bytes;
    checkpoint.stream_whole(checkpoint.tensors().at(name), [&](std::string_view piece) { bytes += piece; });
    return bytes;
  }
};

/// Of a tensor with three dimensions whose elements are their own places.
std::string block_of(const shape& whole, const shape& start, const shape& sizes) {
  std::string bytes;
  for (std::int64_t i = start[0]; i < start[0] + sizes[0]; ++i)
    for (std::int64_t j = start[1]; j < start[1] + sizes[1]; ++j)
      for (std::int64_t k = start[2]; k < start[2] + sizes[2]; ++k)
        bytes += static_cast<char>((((i * whole[1]) + j) * whole[2]) + k);
  return bytes;
}

TEST_CASE("a tensor that is cut along any dimensions, unevenly or with copies, is read back whole") {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    INFO("seed " << seed);
    random_stream random{seed};
    const auto draw = [&](std::uint64_t most) { return 1 + static_cast<std::int64_t>(random.below(most)); };
    const shape whole{draw(6), draw(6), draw(6)};
    std::vector<std::pair<shape, shape>> blocks{{{0, 0, 0}, whole}};
    for (int cuts = 0; cuts < 2; ++cuts) {
      const std::size_t dimension = random.below(4);  // The fourth stands for copies.
      const std::int64_t pieces = draw(3);
      for (const auto& [start, sizes] : std::exchange(blocks, {})) {
        for (std::int64_t piece = 0; piece < pieces; ++piece) {
          auto& [own_start, own_sizes] = blocks.emplace_back(start, sizes);
          if (dimension == 3) continue;
          const std::int64_t chunk = (sizes[dimension] + pieces - 1) / pieces;
          const std::int64_t first = std::min(piece * chunk, sizes[dimension]);
          own_start[dimension] += first;
          own_sizes[dimension] = std::min(chunk, sizes[dimension] - first);
        }
      }
    }
    std::vector<snapshot> by_rank;
    for (const auto& [start, sizes] : blocks) {
      by_rank.push_back(snapshot_with({{"model.w", sizes, block_of(whole, start, sizes)}}, draw(40)));
      by_rank.back().shards["model.w"] = {whole, start};
    }
    checkpoint_folder folder;
    folder.save(by_rank);
    CHECK(folder.whole("model.w") == block_of(whole, {0, 0, 0}, whole));
  }
}

TEST_CASE_METHOD(checkpoint_folder, "shards that leave a hole are never passed off as a tensor") {
  std::vector<snapshot> by_rank(2, snapshot_with({{"model.w", {2}, "ab"}}, 0));
  by_rank[0].shards["model.w"] = {{6}, {0}};
  by_rank[1].shards["model.w"] = {{6}, {4}};
  save(by_rank);
  CHECK_THROWS_AS(whole("model.w"), damaged_file);
}

TEST_CASE_METHOD(checkpoint_folder, "what replicas share is saved once, and each gets back its own of the rest") {
  const auto replica = [](const std::string& own) {
    return snapshot_with({{"model.same", {6}, "shared"}, {"state.own", {4}, own}}, 100);
  };
  save({replica("zero"), replica("one!"), replica("zero")});
  const auto holds_shared = [&](const std::string& name) {
    return disk.contents("/" + name).find("shared") != std::string::npos;
  };
  CHECK(std::ranges::count_if(written, holds_shared) == 1);
  CHECK(whole("state.own") == "zero");
  CHECK(whole("state.own", {.rank = 1, .replicas = 3}) == "one!");
  CHECK(whole("state.own", {.rank = 2, .replicas = 3}) == "zero");
  CHECK(whole("model.same", {.rank = 1, .replicas = 3}) == "shared");

  SECTION("a replica fetches no other follower's parts, unless their number has changed") {
    std::size_t fetched = 0;
    const auto count = [&](const std::vector<std::string>& hashes) { fetched = hashes.size(); };
    whole("state.own", {.rank = 1, .replicas = 3, .fetch = count});
    CHECK(fetched == 1);
    whole("state.own", {.rank = 1, .replicas = 2, .fetch = count});
    CHECK(fetched == 2);
  }
}

TEST_CASE_METHOD(checkpoint_folder, "a frozen tensor is passed over by its content, and not by its being frozen") {
  const auto with_base = [](char last, const std::vector<std::string>& stored) {
    snapshot state = snapshot_with({{"model.base", {100'000}, std::string(100'000, 'x')}}, 0);
    state.own.data.back() = last;
    state.frozen = {{"model.base"}};
    state.stored = stored;
    return state;
  };
  const std::string part = save({with_base('a', {})}).files.front().hash;
  CHECK(save({with_base('a', {part})}).files.front().hash == part);
  CHECK(written.size() == 3);
  CHECK(save({with_base('b', {part})}).files.front().hash != part);
  CHECK(whole("model.base").back() == 'b');
}

TEST_CASE_METHOD(checkpoint_folder,
                 "only a checkpoint with parts has the later format, and one after that is refused") {
  const auto version = [&] { return open_checkpoint(disk, "/", 0).index().metadata.at(checkpoint_format.key); };
  save({snapshot_with({{"model.w", {2}, "ab"}}, 100)});
  CHECK(version() == "1");
  snapshot state = snapshot_with({{"model.w", {2}, "ab"}}, 1);
  save({state});
  CHECK(version() == "2");
  state.own.index.metadata[checkpoint_format.key] = "3";
  save({state});
  CHECK_THROWS_WITH(version(), ContainsSubstring("a later troupe wrote this"));
}

TEST_CASE("however many tensors a state has, it makes a bounded number of parts") {
  snapshot state{.least_part_bytes = usual_part_bytes};
  for (int layer = 0; layer < 5000; ++layer)
    for (const char* kind : {"model.", "optimizer.first.", "optimizer.second."})
      state.own.index.tensors.push_back({kind + std::to_string(layer), element_type::f32, {1024, 1024}});
  state.own.index.lay_out();
  tensor_group all;
  for (const tensor_entry& tensor : state.own.index.tensors) all.push_back(&tensor);
  const part_plan plan = plan_parts(state, all);
  CHECK(plan.parts.size() > 32);
  CHECK(plan.parts.size() <= 3 * 32);
  CHECK(std::accumulate(plan.parts.begin(), plan.parts.end(), plan.rest.size(),
                        [](std::size_t count, const tensor_group& part) { return count + part.size(); }) == all.size());
}

}  // namespace
}  // namespace troupe::testing
