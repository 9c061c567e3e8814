#include "runtime/core/storage/safetensors.hpp"

#include <catch2/catch_all.hpp>

#include <bit>

#include "runtime/core/base/errors.hpp"
#include "tests/support/memory_file_system.hpp"

namespace troupe::testing {
namespace {

constexpr const char* tensor_file = "/t.safetensors";

struct random_file {
  explicit random_file(std::uint64_t seed) : random{seed} {
    index.metadata["note"] = R"("xxh3":"tricky")";
    for (std::uint64_t left = random.below(6); left > 0; --left) {
      tensor_entry& tensor = index.tensors.emplace_back(
          tensor_entry{.name = "t\"é." + std::to_string(left),
                       .type = static_cast<element_type>(random.below(names_of(element_type{}).size()))});
      tensor.sizes.resize(random.below(4));
      for (std::int64_t& size : tensor.sizes) size = static_cast<std::int64_t>(random.below(5));
    }
    data.resize(static_cast<std::size_t>(index.lay_out()));
    for (char& byte : data) byte = static_cast<char>(random.next());
    write_safetensors(disk, tensor_file, index, [this](const auto& sink) { sink(data); });
  }

  random_stream random;
  memory_file_system disk;
  tensor_index index;
  std::string data;
};

TEST_CASE("any tensors are read back as they were written, each aligned") {
  const std::uint64_t seed = GENERATE(range(0, 200));
  INFO("seed " << seed);
  random_file written{seed};
  const safetensors_reader reader{written.disk, tensor_file};
  reader.verify();
  REQUIRE(reader.index().tensors.size() == written.index.tensors.size());
  for (const tensor_entry& tensor : written.index.tensors) {
    const tensor_entry& found = *reader.find(tensor.name);
    std::string bytes(static_cast<std::size_t>(found.bytes), '\0');
    reader.read(found, bytes);
    REQUIRE((found.sizes == tensor.sizes && found.type == tensor.type && found.offset % size_of(found.type) == 0));
    REQUIRE(bytes == written.data.substr(static_cast<std::size_t>(tensor.offset), bytes.size()));
  }
}

TEST_CASE("any flipped bit, lost tail or added byte in a safetensors file is noticed") {
  const std::uint64_t seed = GENERATE(range(0, 1500));
  INFO("seed " << seed);
  random_file written{seed};
  std::string& bytes = written.disk.contents(tensor_file);
  const std::size_t at = written.random.below(bytes.size());
  if (seed % 5 == 0) {
    bytes.resize(at);
  } else if (seed % 5 == 1) {
    bytes.insert(at, 1, ' ');
  } else {
    bytes[at] = static_cast<char>(bytes[at] ^ (1 << written.random.below(8)));
  }
  REQUIRE_THROWS_AS(safetensors_reader(written.disk, tensor_file).verify(), damaged_file);
}

TEST_CASE("a safetensors header that claims more than the file holds is refused without allocating for it") {
  const std::string header =
      GENERATE(as<std::string>{}, R"({"a":{"dtype":"F32","shape":[4611686018427387904,4],"data_offsets":[0,0]}})",
               R"({"a":{"dtype":"U8","shape":[1000000000000],"data_offsets":[0,1000000000000]}})",
               R"({"a":{"dtype":"U8","shape":[-1],"data_offsets":[1,0]}})",
               R"({"a":{"dtype":"F8","shape":[0],"data_offsets":[0,0]}})", "[]", std::string(100'000, '['));
  memory_file_system disk;
  const auto length = std::bit_cast<std::array<char, 8>>(header.size());
  write_atomically(disk, tensor_file, std::string{length.data(), length.size()} + header);
  CHECK_THROWS_AS(safetensors_reader(disk, tensor_file), damaged_file);
}

TEST_CASE("a type of under 8 bits is called unsupported, and not damage") {
  const std::string type = GENERATE("F4", "F6_E2M3", "F6_E3M2");
  const std::string header = R"({"a":{"dtype":")" + type + R"(","shape":[0],"data_offsets":[0,0]}})";
  memory_file_system disk;
  const auto length = std::bit_cast<std::array<char, 8>>(header.size());
  write_atomically(disk, tensor_file, std::string{length.data(), length.size()} + header);
  CHECK_THROWS_MATCHES(safetensors_reader(disk, tensor_file), input_error,
                       Catch::Matchers::MessageMatches(
                           Catch::Matchers::ContainsSubstring(type + " tensors, which troupe does not support")));
}

TEST_CASE("the finiteness check finds one bad number anywhere, in every float type") {
  const auto [type, largest, infinite] = GENERATE(table<element_type, std::uint64_t, std::uint64_t>({
      {element_type::f8_e4m3, 0xfe, 0xff},
      {element_type::f8_e5m2, 0xfb, 0x7c},
      {element_type::f8_e4m3fnuz, 0xff, 0x80},
      {element_type::f8_e5m2fnuz, 0x7f, 0x80},
      {element_type::f8_e8m0, 0xfe, 0xff},
      {element_type::f16, 0xfbff, 0x7c00},
      {element_type::bf16, 0xff7f, 0x7fc0},
      {element_type::f32, 0xff7fffff, 0xff800000},
      {element_type::f64, 0xffefffffffffffff, 0x7ff0000000000001},
  }));
  const auto width = static_cast<std::size_t>(size_of(type));
  std::string bytes;
  for (int count = 0; count < 67; ++count) bytes.append(std::bit_cast<std::array<char, 8>>(largest).data(), width);
  CHECK(all_finite(type, bytes));
  for (std::size_t at = 0; at < bytes.size(); at += width)
    REQUIRE(!all_finite(
        type, std::string{bytes}.replace(at, width, std::bit_cast<std::array<char, 8>>(infinite).data(), width)));
}

TEST_CASE("a file is known by its format's key, and a later version of it is refused") {
  memory_file_system disk;
  write_safetensors(disk, "/w", {.metadata = {stored_format{"kind", 2}.entry()}}, [](const auto&) {});
  const safetensors_reader reader{disk, "/w"};
  CHECK(reader.verify_as({"kind", 2}));
  CHECK_FALSE(reader.verify_as({"another", 2}));
  CHECK_THROWS_WITH(reader.verify_as({"kind", 1}), Catch::Matchers::ContainsSubstring("upgrade troupe"));
}

}  // namespace
}  // namespace troupe::testing
