// Every npy type and order is checked against NumPy itself in end_to_end/test_data.py.
#include "runtime/worker/data/array.hpp"

#include <catch2/catch_all.hpp>

#include <cmath>

#include "runtime/worker/data/array_watch.hpp"
#include "tests/support/configs.hpp"
#include "tests/support/gathered.hpp"
#include "tests/support/scratch_folder.hpp"

namespace troupe::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using namespace std::string_literals;

std::string npy(const std::string& type, const std::string& sizes, const std::string& data, bool fortran = false) {
  const std::string dict =
      "{'descr': '" + type + "', 'fortran_order': " + (fortran ? "True" : "False") + ", 'shape': (" + sizes + "), }\n";
  return "\x93NUMPY\x01\x00"s + static_cast<char>(dict.size()) + '\0' + dict + data;
}

std::vector<double> numbers_in(const array& numbers) {
  std::vector<double> all(static_cast<std::size_t>(numbers.rows() * numbers.row_size()));
  for (std::int64_t row = 0; row < numbers.rows(); ++row)
    numbers.copy_row(row, all.data() + (row * numbers.row_size()));
  return all;
}

TEST_CASE_METHOD(scratch_folder, "the same numbers come out of any byte order, memory order or format") {
  const std::string file = GENERATE(npy("|i1", "2, 3", "\1\2\3\4\5\xff"), npy("|i1", "2, 3", "\1\4\2\5\3\xff", true),
                                    npy(">i2", "2, 3", "\0\1\0\2\0\3\0\4\0\5\xff\xff"s),
                                    npy("<f2", "2, 3", "\0\x3c\0\x40\0\x42\0\x44\0\x45\0\xbc"s),
                                    "\0\0\x0b\2\0\0\0\2\0\0\0\3\0\1\0\2\0\3\0\4\0\5\xff\xff"s);
  CHECK(numbers_in(array{write("a", file)}) == std::vector<double>{1, 2, 3, 4, 5, -1});
}

TEST_CASE_METHOD(scratch_folder, "an array file that cannot be right is refused, with the size expected") {
  const auto [file, message] = GENERATE(table<std::string, std::string>({
      {"\0\0\x08\1\0\0\0\5abc"s, "13 bytes were expected, but it ends at offset 11"},
      {npy("<f8", "1000000000000,", ""), "bytes were expected"},
      {npy("<f8", "4611686018427387904, 4", ""), "no rows that can be read"},
      {npy("<f8", "0,", ""), "no rows"},
      {npy("|O", "1,", "x"), "not plain real numbers"},
      {"\x93NUMPY\x02\x00\xff\xff\xff\xff"s, "claims a header"},
      {"\x93NUMPY\x01"s, "ends inside its header"},
      {"a,b\n1,2\n", "neither an npy nor an IDX"},
      {"\x89HDF\r\n\x1a\n\0\0"s, "this is an HDF5 file"},
      {"PK\x03\x04", "such as an npz"},
      {"[[1, 2], [3, 4]]", "this is JSON"},
      {"\x1f\x8b\x08\0\0\0\0\0\0\3\x63"s, "cut short"},
  }));
  const path name = write("a", file);
  CHECK_THAT(input_error_of([&] { array{name}; }), ContainsSubstring(message));
}

TEST_CASE_METHOD(scratch_folder, "no damage to an array file gets further than a clear error") {
  const std::uint64_t seed = GENERATE(range(0, 300));
  INFO("seed " << seed);
  random_stream random{seed};
  std::string file = npy(">i2", "2, 3", std::string(12, '\1'), true);
  file[random.below(file.size())] = static_cast<char>(random.next());
  std::size_t count = 0;
  const std::string error = input_error_of([&] { count = numbers_in(array{write("a", file)}).size(); });
  CHECK((count == 6 || error.find("fix: ") != std::string::npos));
}

TEST_CASE_METHOD(scratch_folder,
                 "uint8 inputs are scaled, and labels are the classes' numbers unless one is negative") {
  const task_config task{.kind = "classifier"};
  const auto source = [this](const std::string& name, const std::string& labels) {
    return load_arrays(
        {.inputs = write("x", npy("|u1", "2,", "\0\xff"s)), .targets = write(name, npy("|i1", "2,", labels))});
  };
  const auto plain = source("y", "\3\1");
  const gathered got{*plain, *plain, task};
  CHECK(got.inputs == std::vector<float>{0, 1});
  CHECK(got.labels == std::vector<std::int64_t>{3, 1});
  CHECK(got.schema.outputs == 4);
  const auto signs = source("signs", "\1\xff");
  CHECK(gathered{*signs, *signs, task}.labels == std::vector<std::int64_t>{1, 0});
  CHECK_THAT(input_error_of([&] { gathered{*plain, *signs, task}; }),
             ContainsSubstring("row 1: the training data has no class -1"));
}

template <class Number>
std::string npy_of(const std::vector<Number>& values, std::size_t width = 1) {
  return npy("<f" + std::to_string(sizeof(Number)),
             std::to_string(values.size() / width) + ", " + std::to_string(width),
             {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Number)});
}

TEST_CASE_METHOD(scratch_folder, "values that are not finite are refused by row for a built-in task, else noted") {
  const auto [inputs, message] = GENERATE(table<std::string, std::string>({
      {npy_of<float>({1, 2, 3, NAN}, 2), "x: row 1: its element 1 is nan, which is not finite"},
      {npy_of<float>({-INFINITY, 2, 3, 4}, 2), "x: row 0: its element 0 is -inf"},
      {npy_of<double>({1, 2, 1e300, 4}, 2), "x: row 1: its element 0 is 1e+300, which is not finite in float32"},
      {npy(">f2", "2,", "\x3c\0\x7e\0"s), "x: row 1: its element 0 is nan"},
  }));
  data_config data{.inputs = write("x", inputs), .targets = write("y", npy_of<float>({0.5, INFINITY}))};
  std::vector<std::string> notes;
  const std::string error = input_error_of([&] { load_arrays(data)->check_values({.kind = "regressor"}, notes); });
  CHECK_THAT(error, ContainsSubstring(message) && ContainsSubstring("y: row 1: its element 0 is inf"));
  const bool own_task = GENERATE(false, true);
  data.allow_non_finite = !own_task;
  load_arrays(data)->check_values({.kind = own_task ? "python" : "regressor"}, notes);
  REQUIRE(notes.size() == 2);
  CHECK_THAT(notes[0], ContainsSubstring(message));
}

TEST_CASE_METHOD(scratch_folder, "one refusal lists an array's first ten bad labels, and counts the rest") {
  std::vector<float> classes(20, 0.5);
  classes[0] = 1;
  classes[2] = NAN;
  const auto source =
      load_arrays({.inputs = write("x", npy_of(std::vector<float>(20))), .targets = write("y", npy_of(classes))});
  const std::string error = input_error_of([&] { gathered{*source, *source, {.kind = "classifier"}}; });
  CHECK_THAT(error, ContainsSubstring("row 1: the label 0.5 is not") &&
                        ContainsSubstring("row 2: the label nan is not") && ContainsSubstring("row 10:") &&
                        !ContainsSubstring("row 11:") && Catch::Matchers::EndsWith("and 9 more faults"));
}

struct watched_arrays : scratch_folder {
  /// In place, and with a time of its own, since two writes may fall within one tick of the file system's clock.
  void overwrite(const path& file, const std::vector<float>& values) {
    std::fstream{file, std::ios::in | std::ios::out | std::ios::binary} << npy_of(values);
    std::filesystem::last_write_time(file, written += std::chrono::seconds{1});
  }

  std::string error_after(int seconds) {
    return input_error_of([&] { watch.check(instant{} + std::chrono::seconds{seconds}); });
  }

  path x = write("x", npy_of<float>({1, 2}));
  path y = write("y", npy_of<float>({3, 4}));
  std::filesystem::file_time_type written = std::filesystem::last_write_time(y);
  std::unique_ptr<data_source> source = load_arrays({.inputs = x, .targets = y});
  array_watch watch{*source, source->fingerprint()};
};

TEST_CASE_METHOD(watched_arrays, "a mapped array that is overwritten or cut short is named") {
  REQUIRE(error_after(0).empty());
  const path file = GENERATE(true, false) ? x : y;
  SECTION("overwritten") { overwrite(file, {1, 5}); }
  SECTION("cut short") { std::filesystem::resize_file(file, 0); }
  CHECK_THAT(error_after(1), ContainsSubstring(file.string() + ": it was changed"));
}

TEST_CASE_METHOD(watched_arrays, "an array that keeps its content, or whose name goes to another file, is no change") {
  SECTION("the same bytes again") { overwrite(x, {1, 2}); }
  SECTION("replaced") { std::filesystem::rename(write("new", npy_of<float>({7, 8, 9})), x); }
  SECTION("deleted") { std::filesystem::remove(x); }
  CHECK(error_after(10).empty());
  CHECK(error_after(20).empty());
  CHECK(gathered{*source, *source, {.kind = "regressor"}}.inputs == std::vector<float>{1, 2});
  overwrite(y, {0, 0});
  CHECK_THAT(error_after(30), ContainsSubstring("y: it was changed"));
}

TEST_CASE_METHOD(watched_arrays, "a write that is still going on at the first look is noticed at a later one") {
  // With a second link, the stamp is the modification time alone, which this test can hold still.
  std::filesystem::create_hard_link(x, x.string() + ".link");
  overwrite(x, {1, 2});
  CHECK(error_after(10).empty());
  written -= std::chrono::seconds{1};
  overwrite(x, {1, 5});
  CHECK_THAT(error_after(11), ContainsSubstring("x: it was changed"));
}

}  // namespace
}  // namespace troupe::testing
