#include "runtime/core/base/encoding.hpp"

#include <algorithm>
#include <array>

namespace troupe {
namespace {

using namespace std::string_view_literals;

void append_character(char32_t code, std::string& utf8) {
  if (code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff)) code = 0xfffd;
  if (code < 0x80) {
    utf8 += static_cast<char>(code);
    return;
  }
  const unsigned following = 1U + (code >= 0x800 ? 1U : 0U) + (code >= 0x10000 ? 1U : 0U);
  utf8 += static_cast<char>((0xff80U >> following) | (code >> (6 * following)));
  for (unsigned left = following; left > 0; --left)
    utf8 += static_cast<char>(0x80U | ((code >> (6 * (left - 1))) & 0x3fU));
}

char32_t unit_at(std::string_view bytes, std::size_t at, std::size_t width, bool little) {
  char32_t unit = 0;
  for (std::size_t index = 0; index < width; ++index)
    unit = (unit << 8U) | static_cast<unsigned char>(bytes[at + (little ? width - 1 - index : index)]);
  return unit;
}

}  // namespace

detected_encoding detect_encoding(std::string_view start) {
  if (start.starts_with("\xef\xbb\xbf")) return {text_encoding::utf8, 3};
  if (start.starts_with("\xff\xfe\0\0"sv)) return {text_encoding::utf32_little, 4};
  if (start.starts_with("\0\0\xfe\xff"sv)) return {text_encoding::utf32_big, 4};
  if (start.starts_with("\xff\xfe")) return {text_encoding::utf16_little, 2};
  if (start.starts_with("\xfe\xff")) return {text_encoding::utf16_big, 2};
  if (start.size() >= 4) {
    const auto zero = [&](std::size_t at) { return start[at] == 0; };
    if (!zero(0) && zero(1) && !zero(2) && zero(3)) return {text_encoding::utf16_little, 0};
    if (zero(0) && !zero(1) && zero(2) && !zero(3)) return {text_encoding::utf16_big, 0};
  }
  return {};
}

std::size_t append_as_utf8(std::string_view bytes, text_encoding encoding, std::string& utf8) {
  if (encoding == text_encoding::utf8) {
    utf8 += bytes;
    return bytes.size();
  }
  const bool little = encoding == text_encoding::utf16_little || encoding == text_encoding::utf32_little;
  const std::size_t width = encoding == text_encoding::utf16_little || encoding == text_encoding::utf16_big ? 2 : 4;
  std::size_t at = 0;
  for (; at + width <= bytes.size(); at += width) {
    char32_t code = unit_at(bytes, at, width, little);
    if (width == 2 && code >= 0xd800 && code < 0xdc00) {
      if (at + 4 > bytes.size()) break;
      if (const char32_t low = unit_at(bytes, at + 2, 2, little); low >= 0xdc00 && low <= 0xdfff) {
        code = 0x10000 + ((code - 0xd800) << 10U) + (low - 0xdc00);
        at += 2;
      }
    }
    append_character(code, utf8);
  }
  return at;
}

bool is_utf8(std::string_view text) {
  for (std::size_t at = 0; at < text.size();) {
    const auto lead = static_cast<unsigned char>(text[at++]);
    if (lead < 0x80) continue;
    if (lead < 0xc2 || lead > 0xf4) return false;
    const unsigned following = 1U + (lead >= 0xe0 ? 1U : 0U) + (lead >= 0xf0 ? 1U : 0U);
    char32_t code = lead & (0x3fU >> following);
    for (unsigned left = following; left > 0; --left, ++at) {
      if (at == text.size() || (static_cast<unsigned char>(text[at]) & 0xc0U) != 0x80U) return false;
      code = (code << 6U) | (static_cast<unsigned char>(text[at]) & 0x3fU);
    }
    constexpr std::array<char32_t, 4> lowest{0, 0x80, 0x800, 0x10000};
    if (code < lowest.at(following) || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff)) return false;
  }
  return true;
}

std::string repaired_utf8(std::string_view text) {
  if (is_utf8(text)) return std::string{text};
  // Bytes 0x80 to 0x9f. The others are their own code points.
  constexpr std::u32string_view windows_1252 = U"€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8dŽ\x8f\x90‘’“”•–—˜™š›œ\x9džŸ";
  std::string utf8;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    append_character(byte >= 0x80 && byte < 0xa0 ? windows_1252[byte - 0x80U] : byte, utf8);
  }
  return utf8;
}

std::string decode_text(std::string_view bytes) {
  const auto [encoding, mark_bytes] = detect_encoding(bytes);
  std::string utf8;
  append_as_utf8(bytes.substr(mark_bytes), encoding, utf8);
  return repaired_utf8(utf8);
}

}  // namespace troupe
