#include "runtime/core/storage/element_type.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstring>

namespace troupe {
namespace {

/// A float is not finite when its exponent bits are all set. Adding one to such an exponent carries into the sign bit,
/// so the loop has no branch and vectorises.
template <class Bits>
[[gnu::always_inline]] inline bool no_full_exponent(std::string_view bytes, Bits exponent) {
  const auto lowest = static_cast<Bits>(exponent & static_cast<Bits>(~exponent + 1U));
  Bits carries = 0;
  for (std::size_t index = 0; index < bytes.size() / sizeof(Bits); ++index) {
    Bits bits = 0;
    std::memcpy(&bits, bytes.data() + (index * sizeof(Bits)), sizeof(Bits));
    carries |= static_cast<Bits>((bits & exponent) + lowest);
  }
  return (carries >> ((8 * sizeof(Bits)) - 1)) == 0;
}

constexpr std::uint32_t single_exponent = 0x7f800000;

#ifdef __x86_64__
// Gradients are checked on every step, which is worth the wider vectors.
[[gnu::target("avx2")]] bool all_singles_finite_avx2(std::string_view bytes) {
  return no_full_exponent(bytes, single_exponent);
}
#endif

bool all_singles_finite(std::string_view bytes) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") != 0) return all_singles_finite_avx2(bytes);
#endif
  return no_full_exponent(bytes, single_exponent);
}

}  // namespace

std::optional<std::int64_t> bytes_of(element_type type, const shape& sizes) {
  std::int64_t bytes = size_of(type);
  for (const std::int64_t size : sizes)
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) return std::nullopt;
  return bytes;
}

std::string shape_text(const shape& sizes) { return fmt::format("[{}]", fmt::join(sizes, ", ")); }

bool all_finite(element_type type, std::string_view bytes) {
  switch (type) {
  case element_type::f16:
    return no_full_exponent<std::uint16_t>(bytes, 0x7c00);
  case element_type::bf16:
    return no_full_exponent<std::uint16_t>(bytes, 0x7f80);
  case element_type::f32:
  case element_type::c64:
    return all_singles_finite(bytes);
  case element_type::f64:
    return no_full_exponent<std::uint64_t>(bytes, 0x7ff0000000000000);
  case element_type::f8_e5m2:
    return no_full_exponent<std::uint8_t>(bytes, 0x7c);
  // The rest have no infinity, and one pattern for NaN apart from its sign.
  case element_type::f8_e4m3:
    return no_full_exponent<std::uint8_t>(bytes, 0x7f);
  case element_type::f8_e4m3fnuz:
  case element_type::f8_e5m2fnuz:
    return bytes.find('\x80') == std::string_view::npos;
  case element_type::f8_e8m0:
    return bytes.find('\xff') == std::string_view::npos;
  default:
    return true;
  }
}

}  // namespace troupe
