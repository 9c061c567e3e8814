// Tables as editors and spreadsheets save them. This needs ICU, which is too large for the wheel.
#pragma once

#include <string>
#include <string_view>

namespace troupe {

enum class text_encoding { utf8, utf16_little, utf16_big, utf32_little, utf32_big };

struct detected_encoding {
  text_encoding encoding = text_encoding::utf8;
  std::size_t mark_bytes = 0;
};

/// How much of a file's start `detect_encoding` looks at.
inline constexpr std::size_t encoding_sample_bytes = 256;

/// From the byte-order mark or, without one, by ICU's detector. What is neither UTF-16 nor UTF-32 counts as UTF-8.
detected_encoding detect_encoding(std::string_view start);

/// Appends the whole characters of `bytes` to `utf8`, and returns how many bytes those were.
std::size_t append_as_utf8(std::string_view bytes, text_encoding encoding, std::string& utf8);

/// `text` if it is UTF-8. Otherwise it is read as Windows-1252, which is what Excel's plain CSV is in the West.
std::string repaired_utf8(std::string_view text);

/// The same for texts that Unicode holds to be one, such as é as one character and as two.
std::string composed(const std::string& utf8);

/// The same for texts that differ only in case or Unicode form.
std::string folded(const std::string& utf8);

/// A whole file's bytes as UTF-8 without a byte-order mark.
std::string decode_text(std::string_view bytes);

}  // namespace troupe
