#include "runtime/worker/data/array_header.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/worker/data/other_formats.hpp"

namespace troupe {
namespace {

constexpr const char* save_fix = "save the numbers with numpy.save(file, array)";

[[noreturn]] void refuse(const input_file& file, std::size_t offset, const std::string& what, const std::string& fix) {
  throw input_error{fmt::format("{}: offset {}", file.name().string(), offset), what, fix};
}

std::string read_exactly(input_file& file, std::size_t offset, std::size_t count) {
  std::string bytes = file.read(count);
  if (bytes.size() < count)
    refuse(file, offset + bytes.size(),
           fmt::format("the file ends inside its header: at least {} bytes were expected", offset + count),
           "download, copy or save the file again");
  return bytes;
}

std::int64_t number_in(std::string bytes, bool big_endian) {
  if (!big_endian) std::ranges::reverse(bytes);
  std::int64_t number = 0;
  for (const char byte : bytes) number = (number * 256) + static_cast<unsigned char>(byte);
  return number;
}

/// What follows `'key':` in the header's Python dict.
std::string_view value_after(std::string_view dict, std::string_view key) {
  const std::size_t colon = dict.find(':', dict.find(key));
  return colon == std::string_view::npos ? std::string_view{} : trimmed(dict.substr(colon + 1));
}

std::optional<shape> parse_shape(std::string_view text) {
  if (!text.starts_with('(') || text.find(')') == std::string_view::npos) return std::nullopt;
  shape sizes;
  for (const std::string& part : split(text.substr(1, text.find(')') - 1), ',')) {
    const std::string_view digits = trimmed(part);
    if (digits.empty()) continue;
    if (std::from_chars(digits.begin(), digits.end(), sizes.emplace_back()).ec != std::errc{}) return std::nullopt;
  }
  return sizes;
}

array_header read_npy(input_file& file) {
  using enum element_type;
  static const std::map<std::string, element_type, std::less<>> types{
      {"b1", boolean}, {"u1", u8},  {"i1", i8},  {"u2", u16}, {"i2", i16}, {"u4", u32},
      {"i4", i32},     {"u8", u64}, {"i8", i64}, {"f2", f16}, {"f4", f32}, {"f8", f64}};
  const char version = read_exactly(file, 4, 4)[2];
  if (version < 1 || version > 3) refuse(file, 6, fmt::format("npy version {} is not known", int{version}), save_fix);
  const std::size_t start = version == 1 ? 10 : 12;
  const auto length = static_cast<std::size_t>(number_in(read_exactly(file, 8, start - 8), false));
  if (length > (1U << 20U)) refuse(file, 8, fmt::format("it claims a header of {} bytes", length), save_fix);
  const std::string dict = read_exactly(file, start, length);

  const std::string_view described = value_after(dict, "descr");
  const std::string_view code = described.size() > 2 ? described.substr(2, described.find(described[0], 1) - 2) : "";
  const auto type = types.find(code);
  if (type == types.end())
    refuse(file, start,
           "it holds " + quoted_value(described.substr(0, described.find(','))) + ", not plain real numbers",
           "save array.astype(numpy.float32), or use a CSV file for text");
  const auto sizes = parse_shape(value_after(dict, "shape"));
  if (!sizes) refuse(file, start, "its header has no readable shape", save_fix);
  return {.type = type->second,
          .sizes = *sizes,
          .big_endian = described[1] == '>',
          .column_major = value_after(dict, "fortran_order").starts_with("True"),
          .length = static_cast<std::int64_t>(start + length)};
}

}  // namespace

array_header read_array_header(input_file& file) {
  using enum element_type;
  static const std::map<char, element_type> idx_types{{0x08, u8},  {0x09, i8},  {0x0b, i16},
                                                      {0x0c, i32}, {0x0d, f32}, {0x0e, f64}};
  const std::string magic = read_exactly(file, 0, 4);
  if (magic == "\x93NUM") return read_npy(file);
  if (magic[0] != 0 || magic[1] != 0 || !idx_types.contains(magic[2])) {
    refuse_binary_format(file.name(), magic + file.read(256));
    refuse_text_format(file.name());
    refuse(file, 0, "this is neither an npy nor an IDX file", std::string{save_fix} + ", or name a table with `file`");
  }
  array_header header{.type = idx_types.at(magic[2]), .big_endian = true, .length = 4};
  for (int left = static_cast<unsigned char>(magic[3]); left > 0; --left, header.length += 4)
    header.sizes.push_back(number_in(read_exactly(file, static_cast<std::size_t>(header.length), 4), true));
  return header;
}

}  // namespace troupe
