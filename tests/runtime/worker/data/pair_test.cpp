#include <catch2/catch_all.hpp>

#include "runtime/worker/data/pair_file.hpp"
#include "tests/support/configs.hpp"
#include "tests/support/gathered.hpp"
#include "tests/support/scratch_folder.hpp"

namespace troupe::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using sides = std::vector<std::string>;

TEST_CASE_METHOD(scratch_folder, "pairs are split into characters or words, each side by its own rule") {
  const task_config task{.kind = "seq2seq", .source_tokens = "characters", .target_tokens = "words"};
  const auto training = load_pairs(write("train.tsv", "Source\tTarget\r\néa\tX  Y\r\n\r\n\"a\"\tY\r\n"), true);
  const gathered got{*training, *load_pairs(write("other.tsv", "aéz\tY\na\tX Y"), true), task};
  CHECK(got.schema.source_tokens == sides{"a", "é"});
  CHECK(got.tokens == std::vector<std::int64_t>{4, 5, 3, 2, 4, 2, 0, 0});
  CHECK(got.labels == std::vector<std::int64_t>{5, 2, 0, 4, 5, 2});
}

TEST_CASE_METHOD(scratch_folder, "further columns of pairs are left out, and only a guess is noted") {
  const auto [text, columns, noted] = GENERATE(table<std::string, sides, bool>({
      {"a\tA\nb\tB\nc\tC\n", {}, false},
      {"a\tA\tby Ann\nb\tB\nc\tC\tby Bo\n", {}, true},
      {"id\tTarget\tSource\n1\tA\ta\n2\tB\tb\n3\tC\tc\n", {}, false},
      {"1\ta\tA\n\tb\tB\n3\tc\tC\n", {"id", "source", "target"}, false},
      {"a\tA\nb\tB\tcheck this\nc\tC\n", {"source", "target", "note"}, false},
  }));
  const pair_rows pairs = read_pairs(write("pairs.tsv", text), true, columns);
  CHECK(pairs.sources == sides{"a", "b", "c"});
  CHECK(pairs.targets == sides{"A", "B", "C"});
  CHECK(pairs.note.empty() != noted);
}

TEST_CASE_METHOD(scratch_folder, "the lines that are no pairs are refused together") {
  const auto error = [this](const std::string& text) {
    return input_error_of([&] { read_pairs(write("bad.tsv", text), true, {}); });
  };
  CHECK_THAT(error("a\tb\nc d\ne\tf\n\tg\nh\ti\tj\n"),
             ContainsSubstring("bad.tsv:2: expected a source") && ContainsSubstring("bad.tsv:4: one side") &&
                 ContainsSubstring("bad.tsv:5: expected a source, one tab and a target, found 3 cells"));
  CHECK_THAT(error("{\"source\": \"a\", \"target\": \"b\"}\n"), ContainsSubstring("this is JSON"));
  CHECK(error("{\"name\": \"Ann\"}\tAnn is her name\n").empty());
}

}  // namespace
}  // namespace troupe::testing
