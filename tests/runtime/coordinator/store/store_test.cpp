#include <ranges>

#include "runtime/coordinator/store/run_fetcher.hpp"
#include "runtime/coordinator/store/store_writer.hpp"
#include "runtime/core/base/errors.hpp"
#include "tests/support/memory_store.hpp"
#include "tests/support/run_fixture.hpp"

namespace troupe::testing {
namespace {

/// One machine's command on a run.
struct stored_fixture : run_fixture {
  std::optional<store_writer> writer;
  std::optional<run_imager> imager;

  void claim(memory_store& store, const std::set<std::string>& damaged = {}) {
    writer.emplace(store, journal_identity(disk, in_run(layout::journal)), fmt::to_string(fmt::ptr(this)), damaged);
    imager.emplace(disk, run_directory, walk_of(disk), false);
  }

  store_writer::outcome send(bool is_hurried = false) {
    return writer->send(imager->take(writer->stored(), is_hurried), false, std::atomic{false});
  }

  fetched_run fetch(memory_store& store) {
    return run_fetcher{store, disk, run_directory}.fetch([](const std::string& /*name*/) { return true; }).value();
  }
};

steps checkpoints_in(memory_store& store) {
  stored_fixture reader;
  REQUIRE(reader.fetch(store).damaged_files.empty());
  return reader.on_disk();
}

TEST_CASE("a store that is behind gets what the run needs first, and the spare checkpoints when there is time") {
  memory_store store;
  stored_fixture here;
  here.set({"train.max_steps=60", "checkpoint.keep=all"});
  here.results({{20, 1}});
  here.finish();
  here.claim(store);
  here.send();
  CHECK(checkpoints_in(store) == steps{20, 60});
  here.send(true);
  CHECK(checkpoints_in(store) == steps{20, 60});
  here.send();
  CHECK(checkpoints_in(store) == steps{0, 10, 20, 30, 40, 50, 60});

  std::vector<std::string> hashes;
  for (const std::string& key : store.written)
    if (key.starts_with("pieces/")) hashes.push_back(key.substr(key.rfind('-')));
  CHECK(std::set(hashes.begin(), hashes.end()).size() == hashes.size());
}

TEST_CASE("retention reaches the store, and no object there that is not the run's") {
  memory_store store;
  const std::map<std::string, std::string> others{
      {"pieces/mine.bin", "a"}, {"commits/notes", "b"}, {"other/pieces/00000000-00000001-" + piece_hash(""), "c"}};
  store.objects = others;
  stored_fixture here;
  here.set({"train.max_steps=60", "checkpoint.keep=1"});
  here.results({{60, 1}});
  here.start();
  here.claim(store);
  for (const step_number step : {20, 40}) {
    here.run_to<events::eval_done>(step);
    here.send();
  }
  here.run->run();
  here.send();
  here.send();
  std::set<std::string> wanted{claim_key(1), "commits/00000001-00000003", "commits/00000001-00000004"};
  for (const auto& [name, file] : here.writer->stored().files)
    for (const stored_piece& piece : file.pieces) wanted.insert(piece.key());
  for (const auto& [key, content] : others) wanted.insert(key);
  CHECK(std::ranges::equal(std::views::keys(store.objects), wanted));
  CHECK(checkpoints_in(store) == steps{60});
}

TEST_CASE("wherever a later writer comes between an earlier one's calls, it wins, and the run stays whole") {
  for (int calls_before = 0;; ++calls_before) {
    INFO("after " << calls_before << " calls");
    memory_store store;
    stored_fixture earlier;
    stored_fixture later;
    for (stored_fixture* each : {&earlier, &later}) each->set({"train.max_steps=80", "checkpoint.keep=1"});
    earlier.start();
    earlier.claim(store);
    for (const step_number step : {10, 30}) {
      earlier.run_to<events::eval_done>(step);
      earlier.send();
    }
    earlier.run_to<events::eval_done>(60);
    int calls = 0;
    store.around_call = [&] {
      if (calls++ != calls_before) return;
      later.fetch(store);
      later.claim(store);
      REQUIRE(later.send() == store_writer::outcome::committed);
    };
    earlier.send();
    store.around_call = [] {};
    if (!later.writer) break;
    CHECK(earlier.send() == store_writer::outcome::overtaken);
    CHECK(latest_commit(store).value().claim == 2);
    stored_fixture third;
    third.command = later.command;
    CHECK(third.fetch(store).damaged_files.empty());
    REQUIRE(third.finish() == run_outcome::completed);
    CHECK(third.weights() == third.undisturbed_weights());
  }
}

TEST_CASE("a damaged piece costs its checkpoint, which is trained again and sent again") {
  memory_store store;
  stored_fixture lost;
  lost.start();
  lost.claim(store);
  for (const step_number step : {10, 20}) {
    lost.run_to<events::checkpoint_saved>(step);
    lost.send();
  }
  store.objects.at(lost.writer->stored().files.at(layout::checkpoint(0, 20)).pieces.at(0).key()).back() ^= 1;
  stored_fixture fresh;
  const fetched_run run = fresh.fetch(store);
  CHECK(run.damaged_files == std::set{layout::checkpoint(0, 20)});
  fresh.claim(store, run.damaged_pieces);
  REQUIRE(fresh.finish() == run_outcome::completed);
  CHECK(fresh.weights() == fresh.undisturbed_weights());
  fresh.send();
  fresh.send();
  CHECK(checkpoints_in(store) == fresh.on_disk());
}

TEST_CASE("a store is refused if it ignores create-only writes, holds another run, or has no whole commit") {
  memory_store store;
  check_store(store, "token");
  CHECK(store.objects.empty());
  stored_fixture first;
  first.finish();
  first.claim(store);
  first.send();
  CHECK_THROWS_WITH((store_writer{store, "another", "token"}), ContainsSubstring("another command"));
  CHECK(first.send() == store_writer::outcome::committed);
  store.objects.at("commits/00000001-00000002").at(9) ^= 1;
  CHECK(latest_commit(store).value().number == 1);
  store.objects.at("commits/00000001-00000001").clear();
  CHECK_THROWS_AS(latest_commit(store), damaged_file);
  store.ignores_conditions = true;
  CHECK_THROWS_WITH(check_store(store, "token"), ContainsSubstring("ignores create-only writes"));
}

}  // namespace
}  // namespace troupe::testing
