// Every npy type and order is checked against NumPy itself in end_to_end/test_data.py.
#include "runtime/worker/data/array.hpp"

#include <catch2/catch_all.hpp>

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

}  // namespace
}  // namespace troupe::testing
