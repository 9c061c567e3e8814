// Tables that could be read wrongly without anyone noticing.
#include <catch2/catch_all.hpp>

#include "tests/runtime/worker/data/tables.hpp"

namespace troupe::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using namespace std::string_literals;
using numbers = std::vector<float>;
using labels = std::vector<std::int64_t>;
using cell_texts = std::vector<std::string>;

TEST_CASE_METHOD(tables, "with `columns`, every row is data, however the file was saved") {
  data.columns = {"a", "b", "label"};
  const gathered got =
      read(GENERATE(as<std::string>{}, "1.5,7,x\n2.5,9,y\n", "1,5;7;x\r\n2,5;9;y", "1,5;7,0;x\n2,5;9,0;y\n",
                    "\xef\xbb\xbf\n1.5\t7\tx\t\n2.5\t9\ty\t\n", "sep=;\n1,5;7;x\n2,5;9;y\n",
                    "\"1.5\"|7|x\n2.5|9|\"y\"\n", "Title\nLabel,A,B\nx,1.5,7\ny,2.5,9\n"));
  CHECK(got.inputs == numbers{-1, -1, 1, 1});
  CHECK(got.labels == labels{0, 1});
  CHECK(got.schema.columns.at(0).mean == 2);
  CHECK(got.notes.empty());
}

TEST_CASE_METHOD(tables, "`columns` that do not fit the file are refused") {
  data.columns = {"a", "b", "label"};
  CHECK_THAT(error("1;2;3;x\n"), ContainsSubstring(":1: this row has 4 cells, and `columns` names 3"));
  CHECK_THAT(error("u,v,w\n1,2,x\n"),
             ContainsSubstring(":1: column `a`") && ContainsSubstring("if this row is a header"));
  data.target = "lable";
  CHECK_THAT(error("1,2,x\n"), ContainsSubstring("did you mean `label`?"));
}

TEST_CASE_METHOD(tables, "a header that looks like a row is doubted, and an odd but true one is not") {
  const auto [kind, target, text, doubted] = GENERATE(table<std::string, std::string, std::string, bool>({
      {"classifier", "cat", "0.5,2,cat\n1.5,3,dog\n2.5,4,cat\n", true},
      {"classifier", "dog", "0.5,2,cat\n1.5,3,dog\n2.5,4,cat\n3.5,5,dog\n", true},
      {"classifier", "1", "0.5,red,1\n1.5,blue,0\n", true},
      {"classifier", "yes", "sun,hot,yes\nrain,cold,no\nsun,cold,yes\n", true},
      {"regressor", "24", "0.5,NA,24\n1.5,3,21.6\n", true},
      {"classifier", "2", "0,1,2\n0.5,3,2\n1.5,4,0\n", false},
      {"classifier", "fruit", "400,410,fruit\n0.5,3,fig\n1.5,4,nut\n", false},
      {"classifier", "spam", "length,spam\n5,spam\n7,ham\n", false},
      {"regressor", "2021", "region,area,2021\nnorth,5,1.5\nsouth,7,2.5\n", false},
  }));
  task.kind = kind;
  data.target = target;
  INFO(text);
  CHECK((notes(text).find("if the file has no header") != std::string::npos) == doubted);
}

TEST_CASE_METHOD(tables, "a table with no header that is refused is told of `columns`") {
  CHECK_THAT(error("1,2,cat\n"), ContainsSubstring("`columns = "));
  data.target = "cat";
  CHECK_THAT(error("0,0,cat\n1,2,dog\n"), ContainsSubstring("`columns = "));
}

TEST_CASE_METHOD(tables, "`missing` replaces the usual words, takes numbers by value, and travels with the schema") {
  data.missing = {"?", "-999"};
  const gathered got = read("a,land,label\n1,NA,null\n3,ZA,x\n?,NA,x\n-999.0,?,x\n,-999,x\n");
  CHECK(got.inputs == numbers{-1, 1, 0, 1, 0, 1, 0, 1, 0, 0, 1, 0, 0, 1, 0});
  CHECK(got.schema.labels == cell_texts{"null", "x"});
  CHECK_THAT(got.notes.at(0), ContainsSubstring("3 missing cells") && ContainsSubstring("`?`, `-999.0`"));
  CHECK_THAT(error("a,label\n1,x\nNA,y\n"), ContainsSubstring(":3: column `a`: `NA` is not a number"));

  gathered predicted = got;
  const data_config fresh{.file = write("new.csv", "NA,?\nZA,4\n"), .decimal = "auto", .columns = {"land", "a"}};
  load_table_to_predict(fresh, got.schema)
      ->encode(got.schema, task, predicted.notes)
      ->gather(first_numbers(2), predicted);
  CHECK(predicted.inputs == numbers{0, 1, 0, 2, 0, 1});
}

TEST_CASE_METHOD(tables, "the word that was taken for missing is shown") {
  CHECK_THAT(notes("land,label\nBW,x\nNA,y\n"),
             ContainsSubstring("taken for missing: `NA`") && ContainsSubstring("missing = []"));
  CHECK_THAT(error("a,label\n1,x\n2,null\n"), ContainsSubstring("the target is missing: it is `null`"));
}

constexpr const char* codes = "code,label\n1.1,250.10\n1.10,250.1\n1.1,401.90\n";

TEST_CASE_METHOD(tables, "numbers that one file spells differently are different labels and categories") {
  data.categorical = {"code"};
  const gathered got = read(GENERATE(as<std::string>{}, codes, "code;label\n1.1;250.10\n1.10;250.1\n1.1;401.90\n"));
  CHECK(got.schema.labels == cell_texts{"250.1", "250.10", "401.90"});
  CHECK(got.labels == labels{1, 0, 2});
  CHECK(got.inputs == numbers{1, 0, 0, 1, 1, 0});
  CHECK_THAT(got.notes.at(1), ContainsSubstring(":3: column `label`: `250.1` differs from `250.10` on line 2"));
}

TEST_CASE_METHOD(tables, "another file's spelling of a label counts only where it can mean one thing") {
  data.categorical = {"code"};
  CHECK(read(codes, "code,label\n1.10,250.10\n1.10,401.9\n").labels == labels{1, 2});
  CHECK_THAT(error(codes, "code,label\n1.1,250.100\n"), ContainsSubstring("no class `250.100`"));
  CHECK_THAT(error(codes, "code,label\n1.1,401.90\n1.1,401.9\n"), ContainsSubstring("no class `401.9`"));
}

TEST_CASE_METHOD(tables, "training files that spell a label each in its own way share the class") {
  const auto load = [this](const std::string& name, const std::string& text) {
    data.file = write(name, text);
    return load_table(data, task);
  };
  const auto first = load("first.csv", "a,label\n1,0\n2,1\n");
  const auto second = load("second.csv", "a,label\n1,1.0\n2,2.0\n");
  const labels rows = first_numbers(2);
  CHECK(first->learn({{first.get(), rows}, {second.get(), rows}}, task).labels == cell_texts{"0", "1", "2.0"});
}

TEST_CASE_METHOD(tables, "with merge_spellings, in training and in predicting, a number is one label or category") {
  data.categorical = {"code"};
  data.merge_spellings = true;
  gathered got = read(codes);
  CHECK(got.schema.labels == cell_texts{"250.1", "401.9"});
  CHECK(got.labels == labels{0, 0, 1});
  load_table_to_predict({.file = data.file, .decimal = "auto"}, got.schema)
      ->encode(got.schema, task, got.notes)
      ->gather(first_numbers(3), got);
  CHECK(got.inputs == numbers{1, 1, 1});
  CHECK(got.notes.empty());
}

TEST_CASE_METHOD(tables, "texts that look alike stay apart, with a warning that shows both") {
  const auto [one, other] = GENERATE(table<std::string, std::string>(
      {{"Oslo", "oslo"}, {"dark red", "dark  red"}, {"a b", "a\u00a0b"}, {"Ärger", "ärger"}}));
  const gathered got = read("a,label\n" + one + ",x\nBern,x\n" + other + ",y\n");
  CHECK(got.schema.columns.at(0).categories.size() == 3);
  REQUIRE(got.notes.size() == 1);
  CHECK_THAT(got.notes[0], ContainsSubstring(":4: column `a`: `" + other + "` differs from `" + one + "` on line 2"));
}

TEST_CASE_METHOD(tables, "two Unicode forms of one text are one category and one class, in one file or in two") {
  const std::string one = "caf\u00e9";
  const std::string other = "cafe\u0301";
  const std::string both = "a,label\n" + one + "," + other + "\nBern,x\n" + other + "," + one + "\n";
  const gathered got = read(both);
  CHECK(got.schema.columns.at(0).categories == std::vector<std::string>{"Bern", one});
  CHECK(got.inputs == numbers{0, 1, 1, 0, 0, 1});
  CHECK(got.schema.labels.size() == 2);
  CHECK(got.notes.empty());
  CHECK(read(both, "a,label\n" + other + ",x\n").inputs == numbers{0, 1});
  data.keep_unicode_forms = true;
  CHECK(read(both).schema.columns.at(0).categories.size() == 3);
}

TEST_CASE_METHOD(tables, "a row of totals is refused by its line, unless it is said to be data") {
  const std::string text = "a,label\n1,x\n2,y\n3,x\n4,y\n5,x\n15,y\n";
  CHECK_THAT(error(text), ContainsSubstring(":7: column `a`") && ContainsSubstring("allow_total_row"));
  data.allow_total_row = true;
  CHECK(read(text).inputs.size() == 6);
}

/// The line that each line of a refusal names.
labels lines_named(const std::string& refusal) {
  labels lines;
  for (const std::string& line : split(refusal, '\n'))
    if (const std::size_t at = line.find(".csv:"); at != std::string::npos)
      lines.push_back(std::stoll(line.substr(at + 5)));
  return lines;
}

TEST_CASE_METHOD(tables, "one refusal lists the first ten faults of any kind in the order of the file") {
  const std::uint64_t seed = GENERATE(range(0, 40));
  INFO("seed " << seed);
  random_stream random{seed};
  const cell_texts spoiled{"tall,2,x", "1,wide,x", "1,2", "1,2,x,4", "1,2,", "1,2,NA"};
  std::string text = "a,b,label\n1,2,x\n";
  labels faulty;
  for (std::int64_t line = 3; line < 80; ++line) {
    if (line == 3 || random.below(40) < seed) faulty.push_back(line);
    text += (faulty.back() == line ? spoiled[random.below(spoiled.size())] : "3,4,y") + "\n";
  }
  const std::string refusal = error(text);
  if (faulty.size() > 10)
    CHECK_THAT(refusal, ContainsSubstring("\nand " + std::to_string(faulty.size() - 10) + " more fault"));
  faulty.resize(std::min<std::size_t>(faulty.size(), 10));
  CHECK(lines_named(refusal) == faulty);
}

TEST_CASE_METHOD(tables, "faults come together also before an open quote, and against the training data") {
  CHECK(lines_named(error("a,label\n1,x\ntwo,x\n3\n4,\"y\n")) == labels{3, 4, 5});
  const std::string training = "a,b,c,label\n1,2,3,x\n2,3,4,y\n";
  CHECK(lines_named(error(training, "b,label\none,x\ntwo,z\n")) == labels{1, 1, 2, 3, 3});
  CHECK_THAT(error(training, "a,b,c,label\n1,2,3,x\n1,-1e60,3,x\n"),
             ContainsSubstring(":3: column `b`: this number is not finite"));
  CHECK_THAT(error(training + training), ContainsSubstring("this row repeats the header"));
}

TEST_CASE_METHOD(tables, "a file in another format is refused by the format's name") {
  const auto [content, name] = GENERATE(table<std::string, std::string>({
      {"{\"a\": 1, \"label\": 0}\n{\"a\": 2, \"label\": 1}\n", "JSON"},
      {"\xef\xbb\xbf[\n  {\n    \"a\": 1,\n    \"label\": 0\n  }\n]\n", "JSON"},
      {"PAR1\x15\x04\x15", "Parquet"},
      {"ARROW1\0\0"s, "Feather"},
      {"SQLite format 3\0"s, "SQLite"},
      {"\x80\x04\x95\x01", "pickle"},
      {"\x28\xb5\x2f\xfd\x04", "zstd"},
      {"<!DOCTYPE html>\n<html>", "a web page"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS"},
  }));
  CHECK_THAT(error(content), ContainsSubstring("train.csv: this is ") && ContainsSubstring(name));
  CHECK(read("PAR1,label\n1,x\n3,y\n").inputs == numbers{-1, 1});
}

}  // namespace
}  // namespace troupe::testing
