#include "runtime/worker/data/encoding.hpp"

#include <unicode/normalizer2.h>
#include <unicode/ucnv.h>
#include <unicode/ucsdet.h>
#include <unicode/unistr.h>

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <stdexcept>
#include <utility>

#include "runtime/core/base/utf8.hpp"

namespace troupe {
namespace {

/// ICU's names, in the order of `text_encoding`.
constexpr std::array encoding_names{"UTF-8", "UTF-16LE", "UTF-16BE", "UTF-32LE", "UTF-32BE"};

/// What ICU's detector gives UTF-16 for any bytes at all.
constexpr std::int32_t confidence_without_evidence = 10;

std::optional<text_encoding> encoding_named(std::string_view name) {
  const auto* found = std::ranges::find(encoding_names, name);
  if (found == encoding_names.end()) return std::nullopt;
  return static_cast<text_encoding>(found - encoding_names.begin());
}

std::int32_t icu_length(std::string_view bytes) {
  if (!std::in_range<std::int32_t>(bytes.size())) throw std::length_error{"a text is over 2 GiB"};
  return static_cast<std::int32_t>(bytes.size());
}

void check_icu(UErrorCode status) {
  if (status > U_ZERO_ERROR) throw std::runtime_error{std::string{"ICU failed: "} + u_errorName(status)};
}

}  // namespace

// NOLINTBEGIN(bugprone-suspicious-stringview-data-usage): `icu_length` gives each call the size.
detected_encoding detect_encoding(std::string_view start) {
  start = start.substr(0, encoding_sample_bytes);
  UErrorCode status = U_ZERO_ERROR;
  std::int32_t mark_bytes = 0;
  const char* marked = ucnv_detectUnicodeSignature(start.data(), icu_length(start), &mark_bytes, &status);
  if (const auto encoding = encoding_named(marked == nullptr ? "" : marked))
    return {*encoding, static_cast<std::size_t>(mark_bytes)};

  const icu::LocalUCharsetDetectorPointer detector{ucsdet_open(&status)};
  ucsdet_setText(detector.getAlias(), start.data(), icu_length(start), &status);
  std::int32_t count = 0;
  const UCharsetMatch** likeliest_first = ucsdet_detectAll(detector.getAlias(), &count, &status);
  for (const UCharsetMatch* match : std::span{likeliest_first, static_cast<std::size_t>(count)}) {
    const auto encoding = encoding_named(ucsdet_getName(match, &status));
    if (encoding && ucsdet_getConfidence(match, &status) > confidence_without_evidence) return {*encoding};
  }
  return {};
}

std::size_t append_as_utf8(std::string_view bytes, text_encoding encoding, std::string& utf8) {
  if (encoding == text_encoding::utf8) {
    utf8 += bytes;
    return bytes.size();
  }
  UErrorCode status = U_ZERO_ERROR;
  const icu::LocalUConverterPointer converter{
      ucnv_open(encoding_names.at(static_cast<std::size_t>(encoding)), &status)};
  std::u16string units(bytes.size(), u'\0');
  char16_t* written = units.data();
  const char* read = bytes.data();
  ucnv_toUnicode(converter.getAlias(), &written, written + units.size(), &read, read + bytes.size(), nullptr,
                 /*flush=*/0, &status);
  const std::int32_t unfinished = ucnv_toUCountPending(converter.getAlias(), &status);
  check_icu(status);
  icu::UnicodeString{units.data(), static_cast<std::int32_t>(written - units.data())}.toUTF8String(utf8);
  return bytes.size() - static_cast<std::size_t>(unfinished);
}

std::string repaired_utf8(std::string_view text) {
  if (is_utf8(text)) return std::string{text};
  std::string utf8;
  icu::UnicodeString{text.data(), icu_length(text), "windows-1252"}.toUTF8String(utf8);
  return utf8;
}

// NOLINTEND(bugprone-suspicious-stringview-data-usage)

std::string composed(const std::string& utf8) {
  if (std::ranges::all_of(utf8, [](unsigned char letter) { return letter < 0x80; })) return utf8;
  UErrorCode status = U_ZERO_ERROR;
  const icu::Normalizer2* composing = icu::Normalizer2::getNFCInstance(status);
  check_icu(status);
  std::string result;
  composing->normalize(icu::UnicodeString::fromUTF8(utf8), status).toUTF8String(result);
  check_icu(status);
  return result;
}

std::string folded(const std::string& utf8) {
  UErrorCode status = U_ZERO_ERROR;
  const icu::Normalizer2* folding = icu::Normalizer2::getNFKCCasefoldInstance(status);
  check_icu(status);
  std::string result;
  folding->normalize(icu::UnicodeString::fromUTF8(utf8), status).toUTF8String(result);
  check_icu(status);
  return result;
}

std::string decode_text(std::string_view bytes) {
  const auto [encoding, mark_bytes] = detect_encoding(bytes);
  std::string utf8;
  append_as_utf8(bytes.substr(mark_bytes), encoding, utf8);
  return repaired_utf8(utf8);
}

}  // namespace troupe
