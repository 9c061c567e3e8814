// The example table and a file of pairs, saved and typed as people and spreadsheets do it. The model must get the very
// numbers that the clean file gives, or the user a message that names the cause.
#include <catch2/catch_all.hpp>

#include <regex>

#include "tests/runtime/worker/data/tables.hpp"

namespace troupe::testing {
namespace {

/// Replacements, which are made in turn.
struct saving {
  std::string name;
  std::vector<std::pair<std::string, std::string>> edits;
  std::string message;  // Empty if the result must be the clean file's.

  std::string applied_to(std::string text) const {
    for (const auto& [pattern, replacement] : edits) {
      const std::string before = std::exchange(text, std::regex_replace(text, std::regex{pattern}, replacement));
      REQUIRE(text != before);
    }
    return text;
  }
};

const std::vector<saving>& savings_of_any_text() {
  static const std::vector<saving> all{
      {"Windows line ends", {{"\n", "\r\n"}}},
      {"old Mac line ends", {{"\n", "\r"}}},
      {"a byte-order mark", {{"^", "\xef\xbb\xbf"}}},
      {"no last line end", {{"\n$", ""}}},
      {"blank lines, and lines of spaces", {{"\n", "\n\n  \n"}}},
      {"DOS's end of file", {{"\n$", "\n\x1a"}}},
      {"spaces at the ends of lines", {{"\n", " \n"}}},
  };
  return all;
}

TEST_CASE_METHOD(tables, "the example table gives the same batches however it was saved, or a message with the cause") {
  task.kind = "regressor";
  data.target = "minutes";
  data.ignore = {"order"};
  const std::vector<std::string> lines =
      split(read_whole(real_file_system(), TROUPE_SOURCE_DIR "/examples/table/deliveries.csv"), '\n');
  const std::string plain = joined({lines.begin(), lines.begin() + 41}, "\n") + "\n";
  double minutes = 0;
  for (std::size_t line = 1; line <= 40; ++line) minutes += std::stod(split(lines[line], ',').back());

  std::vector<saving> savings{
      {"semicolons and decimal commas", {{",", ";"}, {"\\.", ","}}},
      {"tabs", {{",", "\t"}}},
      {"Excel's sep line", {{",", ";"}, {"^", "sep=;\n"}}},
      {"every cell in quotes", {{"[^,\n]+", "\"$&\""}}},
      {"a space after each comma", {{",", ", "}}},
      {"an empty last column and rows of commas", {{"\n", ",\n"}, {"\n$", "\n,,,,,,\n,,,,,,\n"}}},
      {"a title and details of the export", {{"^", "Deliveries\nExported,2024-05-01\n\n"}}},
      {"a row of group names above the header", {{"^", "Id,Load,,Conditions,,Time\n"}}},
      {"the header retyped", {{"distance_km", "Distance KM "}, {"minutes", "MINUTES"}}},
      {"the columns in another order", {{"([^,\n]*),([^,\n]*),([^\n]*)\n", "$2,$3,$1\n"}}},
      {"exponents and padded decimals", {{"(\\d+)\\.(\\d)\n", "$1$2E-01\n"}, {"\\.(\\d),", ".$010,"}}},
      {"gaps as NA", {{",,", ",NA,"}}},
      {"categories in capitals", {{"bike", "BIKE"}, {"scooter", "SCOOTER"}, {"van", "VAN"}}},
      {"one category in capitals", {{"(A1001.*)van", "$1Van"}}, "`Van`"},
      {"one category with a full stop", {{"(A1001.*)van", "$1van."}}, "`van.`"},
      {"one category in full-width letters", {{"(A1001.*)van", "$1ｖａｎ"}}, "`ｖａｎ`"},
      {"full-width digits", {{"A1000,3", "A1000,３"}}, ":2: column `distance_km`: `３.7` is not a number"},
      {"a spreadsheet's error", {{"A1000,3.7", "A1000,#REF!"}}, "`#REF!` is not a number"},
      {"units beside the numbers", {{"(A\\d+,[^,]+)", "$1 km"}}, "take the unit off"},
      {"a row of units", {{"minutes\n", "minutes\n,km,kg,,,min\n"}}, ":2: column `distance_km`: `km` is not a number"},
      {"a total", {{"\n$", "\nTotal,,,,," + std::to_string(minutes) + "\n"}}, ":42: column `minutes`: this is the sum"},
      {"a column that lost its values", {{"(A\\d+),[^,]+", "$1,"}}, "column `distance_km` has no values"},
      {"a code fence", {{"^", "```csv\n"}, {"\n$", "\n```\n"}}, ":43: this row has 1 cell"},
      {"no header", {{"^order.*\n", ""}}, "if the file has no header"},
  };
  savings.insert(savings.end(), savings_of_any_text().begin(), savings_of_any_text().end());
  const gathered clean_file = read(plain);
  for (const saving& way : savings) {
    INFO(way.name);
    const std::string saved = way.applied_to(plain);
    if (way.message.empty()) {
      const gathered got = read(saved);
      CHECK(got.inputs == clean_file.inputs);
      CHECK(got.numbers == clean_file.numbers);
      CHECK(got.notes.size() == clean_file.notes.size());
    } else {
      const std::string refusal = error(saved);
      CHECK_THAT(refusal.empty() ? notes(saved) : refusal, Catch::Matchers::ContainsSubstring(way.message));
    }
  }
}

TEST_CASE_METHOD(scratch_folder, "pairs give the same tokens however they were saved, or a message with the cause") {
  const task_config task{.kind = "seq2seq", .source_tokens = "characters", .target_tokens = "words"};
  const auto read = [&](const std::string& text) {
    const auto source = load_pairs(write("pairs.tsv", text), true);
    return gathered{*source, *source, task};
  };
  const std::string plain = "abbey\tAE B IY\ncafé\tK AE F EY\nit's\tIH T S\nnull\tN AH L\n";
  std::vector<saving> savings{
      {"Windows-1252", {{"é", "\xe9"}}},
      {"every cell in quotes", {{"[^\t\n]+", "\"$&\""}}},
      {"an empty last column", {{"\n", "\t\n"}}},
      {"a column of credits", {{"\n", "\tCC-BY\n"}}},
      {"a header", {{"^", "Source\tTarget\n"}}},
      {"a title", {{"^", "Words\n\n"}}, ":1: expected a source, one tab and a target"},
      {"a no-break space", {{"IH T", "IH\u00a0T"}}, ":3: a no-break space does not part words"},
      {"commas for tabs", {{"\t", ","}}, ":4: expected a source, one tab and a target"},
  };
  savings.insert(savings.end(), savings_of_any_text().begin(), savings_of_any_text().end());
  const gathered clean_file = read(plain);
  for (const saving& way : savings) {
    INFO(way.name);
    const std::string saved = way.applied_to(plain);
    if (way.message.empty()) {
      CHECK(read(saved).tokens == clean_file.tokens);
      CHECK(read(saved).labels == clean_file.labels);
    } else {
      const std::string refusal = input_error_of([&] { read(saved); });
      CHECK_THAT(refusal.empty() ? joined(read(saved).notes) : refusal,
                 Catch::Matchers::ContainsSubstring(way.message));
    }
  }
}

}  // namespace
}  // namespace troupe::testing
