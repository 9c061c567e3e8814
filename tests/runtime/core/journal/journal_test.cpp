#include "runtime/core/journal/journal.hpp"

#include <catch2/catch_all.hpp>

#include "messages/json.hpp"
#include "runtime/core/base/errors.hpp"
#include "tests/support/memory_file_system.hpp"

namespace troupe::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using texts = std::vector<std::string>;

constexpr const char* file = "/events.jsonl";

texts read_back(memory_file_system& disk) {
  texts facts;
  read_journal(disk, file, [&](const event& fact) { facts.push_back(to_text(event_to_json(fact))); });
  return facts;
}

/// Random events in random batches. The last decision is `synced_lines` from the start.
struct random_journal {
  explicit random_journal(std::uint64_t seed) : random{seed} {
    journal_writer writer{disk, file, {}};
    for (std::uint64_t batches = 2 + random.below(10); batches > 0; --batches) {
      const bool decides = random.below(2) == 0;
      std::vector<event> batch(1 + random.below(3), {events::progress{.loss = random.fraction()}, 0});
      if (decides)
        batch.push_back(
            {events::job_lost{.reason = "line\nbreak \"quoted\" ,\"check\":\"\xff", .fate = job_fate::restarted}, 0});
      writer.append(batch);
      confirmed_lines = synced_lines;
      for (const event& fact : batch) written.push_back(to_text(event_to_json(fact)));
      if (decides) synced_lines = written.size();
    }
  }

  random_stream random;
  memory_file_system disk;
  texts written;
  std::size_t synced_lines = 0;
  std::size_t confirmed_lines = 0;  // A later line says that these were synced.
};

TEST_CASE("after any power cut the journal is a prefix of what was written, with every decision, and can go on") {
  const std::uint64_t seed = GENERATE(range(0, 300));
  INFO("seed " << seed);
  random_journal journal{seed};
  REQUIRE(read_back(journal.disk) == journal.written);
  memory_file_system left = journal.disk.after_power_cut(journal.random);
  const texts found = read_back(left);
  REQUIRE(found.size() >= journal.synced_lines);
  REQUIRE(std::equal(found.begin(), found.end(), journal.written.begin()));

  std::vector<event> more{{events::run_ended{}}};
  journal_writer{left, file, read_journal(left, file, [](const event&) {})}.append(more);
  REQUIRE(read_back(left).size() == found.size() + 1);
}

TEST_CASE("a flipped bit in the journal never changes an event, and in a synced line is an error that names it") {
  const std::uint64_t seed = GENERATE(range(0, 600));
  INFO("seed " << seed);
  random_journal journal{seed};
  std::string& bytes = journal.disk.contents(file);
  const std::size_t at = journal.random.below(bytes.size());
  const auto line =
      static_cast<std::size_t>(std::count(bytes.begin(), bytes.begin() + static_cast<std::ptrdiff_t>(at), '\n'));
  const bool joins_two_lines = bytes[at] == '\n';
  bytes[at] = static_cast<char>(bytes[at] ^ (1 << journal.random.below(8)));
  try {
    const texts found = read_back(journal.disk);
    REQUIRE(std::equal(found.begin(), found.end(), journal.written.begin()));
    REQUIRE((found.size() >= journal.confirmed_lines || joins_two_lines));
  } catch (const damaged_file& error) {
    REQUIRE(line < journal.synced_lines);
    REQUIRE_THAT(error.what(), ContainsSubstring(":" + std::to_string(line + 1) + ":"));
  }
}

TEST_CASE("the journal's reader ignores events and fields that it does not know, and refuses a later format") {
  memory_file_system disk;
  write_atomically(disk, file, R"({"seq":1,"event":"run_started","time":1,"format":1,"colour":"red"}
{"seq":2,"event":"node_sang","time":2}
{"seq":3,"event":"progress","time":3,"trial":0,"loss":"-inf"}
)");
  CHECK_THAT(read_back(disk).at(2), ContainsSubstring(R"("loss":"-inf")"));
  disk.contents(file) += R"({"seq":4,"event":"run_started","time":4,"format":3})"
                         "\n";
  CHECK_THROWS_WITH(read_back(disk), ContainsSubstring("upgrade troupe"));
}

TEST_CASE("the journal's reader takes fields in any order, with spaces and escapes") {
  memory_file_system disk;
  write_atomically(disk, file,
                   R"( { "step": 7, "metrics": {"z": 1, "\u00e9\"": 2}, "time": 3, "event": "progress", "seq": 1 } )"
                   "\r\n");
  const event written{events::progress{.step = 7, .metrics = {{"z", 1}, {"é\"", 2}}}, std::nullopt, 3, 1};
  CHECK(read_back(disk) == texts{to_text(event_to_json(written))});
}

TEST_CASE("a line that is not one whole event is no event, even without a checksum") {
  const std::string line = GENERATE(
      "", "[]", R"({"seq":1,"event":"progress","time":1)", R"({"seq":1,"event":"progress","time":1,"metrics":{})",
      R"({"seq":1,"event":"progress"})", R"({"event":"progress","time":1})", R"({"seq":1,"time":1})",
      R"({"seq":1,"event":"progress","time":"nan"})", R"({"seq":1,"event":"progress","time":1,"step":1x})",
      R"({"seq":1,"event":"progress","time":1}{"seq":2,"event":"progress","time":1})");
  INFO(line);
  memory_file_system disk;
  write_atomically(disk, file, line + "\n");
  CHECK(read_back(disk).empty());
}

TEST_CASE("a long journal is read whole and in order, with lines longer than a block, but not with any length") {
  memory_file_system disk;
  std::vector<event> facts;
  facts.reserve(20'000);
  for (step_number step = 0; step < 20'000; ++step) facts.push_back({events::progress{.step = step}, 0});
  facts[9'000].body = events::job_warned{.text = std::string(3 * chunk_bytes, 'x')};
  journal_writer writer{disk, file, {}};
  writer.append(facts);
  texts written(facts.size());
  std::ranges::transform(facts, written.begin(), [](const event& fact) { return to_text(event_to_json(fact)); });
  CHECK(read_back(disk) == written);

  for (const std::size_t length : {5 << 20, 1}) {
    std::vector<event> more{{events::job_warned{.text = std::string(length, 'x')}}};
    writer.append(more);
  }
  CHECK_THROWS_WITH(read_back(disk), ContainsSubstring(":20001: this line of the journal is damaged"));
}

}  // namespace
}  // namespace troupe::testing
