#include <catch2/catch_all.hpp>

#include "runtime/worker/data/cell_text.hpp"
#include "tests/runtime/worker/data/tables.hpp"

namespace troupe::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using numbers = std::vector<float>;
using labels = std::vector<std::int64_t>;

constexpr const char* clean = "size,colour,label\n1.5,red,café\n2.5,blue,tea\n1.5,red,tea\n2.5,red,café\n";

std::string as_utf16(const std::u16string& text, bool little) {
  std::string bytes;
  for (const char16_t unit : text)
    bytes += {static_cast<char>(little ? unit : unit >> 8), static_cast<char>(little ? unit >> 8 : unit)};
  return bytes;
}

TEST_CASE_METHOD(tables,
                 "a table, however it was saved, gives standardised numbers, one-hot text and numbered labels") {
  const std::u16string wide =
      u"\ufeffsize\tcolour\tlabel\r\n1.5\tred\tcafé\r\n2.5\tblue\ttea\r\n1.5\tred\ttea\r\n2.5\tred\tcafé\r\n";
  const std::string saved = GENERATE_COPY(
      as<std::string>{}, clean, std::string{"\xef\xbb\xbf"} + clean, as_utf16(wide, true), as_utf16(wide, false),
      as_utf16(wide.substr(1), true), "size,colour,label\r1.5,red,caf\xe9\r2.5,blue,tea\r1.5,red,tea\r2.5,red,caf\xe9",
      "sep=;\nsize;colour;label\n1,5;red;café\n2,5;blue;tea\n1,5;red;tea\n2,5;red;café\n",
      "size,colour,label\n\"1,5\",red,café\n\"2,5\",blue,tea\n\"1,5\",red,tea\n\"2,5\",red,café\n",
      "\"size\", \"colour\", \"label\"\n\"1.5\", \"red\", \"café\"\n 2.5 , blue , tea\n+1.50,red,tea\n25e-1,red,café\n",
      "Drinks, by size,,\nlabel,,\n,,\n\n Size "
      ",COLOUR,Label,\n1.5,red,café,\n\n,,,\n2.5,blue,tea,\n1.5,red,tea,\n2.5,red,café,\n\n\x1a",
      ",label,colour,size\n0,café,red,1.5\n1,tea,blue,2.5\n2,tea,red,1.5\n3,café,red,2.5\n");
  const gathered got = read(saved);
  CHECK(got.inputs == numbers{0, 1, -1, 1, 0, 1, 0, 1, -1, 0, 1, 1});
  CHECK(got.labels == labels{0, 1, 1, 0});
  CHECK(got.schema.labels == std::vector<std::string>{"café", "tea"});
}

TEST_CASE_METHOD(tables, "quoted cells may hold delimiters, quotes and line breaks, also across the reader's chunks") {
  std::string text = "x,label\r\n";
  for (int row = 0; row < 30'000; ++row) text += std::to_string(row) + ",\"a,\"\"b\"\"\r\nc\"\r\n";
  const gathered got = read(text);
  CHECK(got.schema.labels == std::vector<std::string>{"a,\"b\"\r\nc"});
  CHECK(got.schema.columns.at(0).mean == 14999.5);
  CHECK_THAT(error(text + "oops,d"), ContainsSubstring("train.csv:60002: column `x`"));
}

TEST_CASE_METHOD(tables,
                 "missing inputs are filled in from the training data and counted, and missing targets are refused") {
  const gathered got = read(clean, "size,colour,label\n,NA,tea\nn/a,blue,tea\n");
  CHECK(got.inputs == numbers{0, 1, 0, 1, 0, 0});
  CHECK_THAT(got.notes.at(1), ContainsSubstring("other.csv:2: column `size`: 2 missing cells filled in"));
  CHECK_THAT(error("x,label\n1,a\n2,NA\n"), ContainsSubstring(":3: column `label`: the target is missing"));
}

TEST_CASE_METHOD(tables, "columns go by name, and labels and scaling come from the training data") {
  const gathered got = read(clean, "LABEL,extra,colour,size\ntea,7,green,3.5\n");
  CHECK(got.inputs == numbers{0, 0, 3});
  CHECK(got.labels == labels{1});
  CHECK_THAT(got.notes.at(0), ContainsSubstring("`green`"));
  CHECK_THAT(error(clean, "size,colour,label\n1,red,milk\n"),
             ContainsSubstring("other.csv:2: column `label`: the training data has no class `milk`"));
  CHECK_THAT(error(clean, "size,color,label\n1,red,tea\n"), ContainsSubstring("is `color` meant?"));
}

TEST_CASE_METHOD(tables, "a table that could be misread is refused with its place and the cause") {
  const auto [text, message] = GENERATE(table<std::string, std::string>({
      {"x,label\n1,a\ntwo,b\n3,a\n", ":3: column `x`: `two` is not a number"},
      {"x,label\none,a\ntwo,b\n3,a\n", ":2: column `x`: `one` is not a number"},
      {"x,label\n1,a\n#DIV/0!,b\n", "`#DIV/0!` is not a number"},
      {"x,label\n1,a\ninf,b\n", "`inf` is not a number"},
      {"x,label\n$1.50,a\n$2.00,b\n", "looks like a number"},
      {"x,label\n15%,a\n20%,b\n", "looks like a number"},
      {"x,label\n\"1,234\",a\n", "may mean 1234 or 1.234"},
      {"x;label\n1.234;a\n", "may mean 1.234 or 1234"},
      {"x;label\n1,5;a\n2,5;a\n2.5;b\n", "one decimal mark"},
      {"x,label\n1,a\n2\n", ":3: this row has 1 cell"},
      {"x,label\n1,a\n2,5,b\n", ":3: this row has 3 cells"},
      {"x,label\n1,\"a\n2,b\n", ":2: a quote opens here"},
      {"x,X,label\n1,2,a\n", "two columns are named"},
      {"x,,label\n1,2,a\n", "column 2 has values but no name"},
      {"x,lable\n1,a\n", "did you mean `lable`?"},
      {"x,label\n", "no rows"},
      {"", "empty"},
      {"PK\x03\x04", "save the sheet as CSV"},
      {"x,label\n1," + std::string((1 << 20) + 1, 'a') + "\n", ":2: the cell in column 2 is over 1 MiB"},
  }));
  CHECK_THAT(error(text), ContainsSubstring(message));
}

TEST_CASE_METHOD(tables, "decimal, categorical and ignore settle what the file leaves open") {
  data.decimal = ",";
  CHECK(read("x;label\n1.234;a\n").schema.columns.at(0).mean == 1234);
  data.decimal = "auto";
  std::string named = "name,size,label\n";
  for (int row = 0; row < 60; ++row) named += "n" + std::to_string(row) + (row % 2 == 0 ? ",42,a\n" : ",XL,b\n");
  data.categorical = {"size"};
  CHECK_THAT(error(named), ContainsSubstring("add it to `ignore`"));
  data.ignore = {"Name"};
  CHECK(read(named).schema.columns.at(0).categories == std::vector<std::string>{"42", "XL"});
}

TEST_CASE_METHOD(tables, "numbers as labels keep their order and survive a spreadsheet's respelling") {
  const gathered got = read("x,label\n1,10\n2,9\n3,-1\n", "x,label\n1,10.0\n2,9.00\n");
  CHECK(got.schema.labels == std::vector<std::string>{"-1", "9", "10"});
  CHECK(got.labels == labels{2, 1});
}

TEST_CASE_METHOD(tables, "a regressor's targets are standardised too, and large values keep their precision") {
  task.kind = "regressor";
  const gathered got = read("time,label\n1700000001,10\n1700000003,30\n");
  CHECK(got.inputs == numbers{-1, 1});
  CHECK(got.numbers == numbers{-1, 1});
  CHECK_THAT(error("x,label\n1,a\n"), ContainsSubstring("`a` is not a number"));
}

TEST_CASE("numbers are read with their grouping, and only if it is in threes") {
  CHECK(parse_number("1,234,567.5", '.', true) == 1234567.5);
  CHECK(parse_number("-1.234,5", ',', true) == -1234.5);
  CHECK(parse_number("1\u202f234,5", ',', false) == 1234.5);
  CHECK(parse_number("\u22121.5", '.', false) == -1.5);
  for (const char* text : {"1,23", "0,123", "1,234", "1 2", "1.2.3", "0x10", "1e999", "-", "2024-01-02"})
    CHECK(!parse_number(text, '.', false));
}

}  // namespace
}  // namespace troupe::testing
