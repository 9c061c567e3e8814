#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

enum class element_type : std::uint8_t {
  boolean,
  u8,
  i8,
  u16,
  i16,
  u32,
  i32,
  u64,
  i64,
  f16,
  bf16,
  f32,
  f64,
  c64,
  f8_e4m3,
  f8_e5m2,
  f8_e4m3fnuz,
  f8_e5m2fnuz,
  f8_e8m0
};

/// As safetensors spells them.
constexpr auto names_of(element_type /*tag*/) {
  return std::array{"BOOL", "U8",  "I8",  "U16", "I16",     "U32",     "I32",         "U64",         "I64",    "F16",
                    "BF16", "F32", "F64", "C64", "F8_E4M3", "F8_E5M2", "F8_E4M3FNUZ", "F8_E5M2FNUZ", "F8_E8M0"};
}

constexpr std::int64_t size_of(element_type type) {
  constexpr std::array sizes{1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, 8, 1, 1, 1, 1, 1};
  return sizes.at(static_cast<std::size_t>(type));
}

constexpr bool is_floating(element_type type) { return type >= element_type::f16; }

using shape = std::vector<std::int64_t>;

/// None if a size is negative or the product overflows.
std::optional<std::int64_t> bytes_of(element_type type, const shape& sizes);

/// "[60000, 28, 28]".
std::string shape_text(const shape& sizes);

/// Whether elements of this type, in this machine's byte order, are all finite.
bool all_finite(element_type type, std::string_view bytes);

}  // namespace troupe
