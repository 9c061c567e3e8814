#include "runtime/worker/data/encoding.hpp"

#include <catch2/catch_all.hpp>

#include "runtime/core/base/utf8.hpp"

namespace troupe::testing {
namespace {

template <class Unit>
std::string bytes_of_units(std::basic_string_view<Unit> text, bool little) {
  std::string bytes;
  for (const Unit unit : text)
    for (std::size_t at = 0; at < sizeof unit; ++at)
      bytes += static_cast<char>(unit >> (8 * (little ? at : sizeof unit - 1 - at)));
  return bytes;
}

TEST_CASE("UTF-16 and UTF-32 are read in either byte order, with or without a mark") {
  const auto decode_text = GENERATE(&troupe::decode_text, &text_of_file);
  const bool little = GENERATE(true, false);
  const std::size_t skipped = GENERATE(0, 1);
  CAPTURE(little, skipped);
  const std::string text = "x,y\n1,é€𝄞\n";
  CHECK(decode_text(bytes_of_units(std::u16string_view{u"\ufeffx,y\n1,é€𝄞\n"}.substr(skipped), little)) == text);
  CHECK(decode_text(bytes_of_units(std::u32string_view{U"\ufeffx,y\n1,é€𝄞\n"}.substr(skipped), little)) == text);
}

TEST_CASE("a character that a chunk cuts in two waits for the next chunk") {
  const std::string bytes = bytes_of_units(std::u16string_view{u"a𝄞é𝄞"}, true);
  for (std::size_t cut = 0; cut <= bytes.size(); ++cut) {
    std::string text;
    const std::size_t used = append_as_utf8(bytes.substr(0, cut), text_encoding::utf16_little, text);
    append_as_utf8(bytes.substr(used), text_encoding::utf16_little, text);
    CHECK(text == "a𝄞é𝄞");
  }
}

TEST_CASE("bytes that are no Unicode are Windows-1252, with the five that it leaves undefined") {
  CHECK(decode_text("1,2\n3,\xe9\n") == "1,2\n3,é\n");
  CHECK(decode_text("\x80\x81\x8d\x8f\x90\x9d\x9f\xff") == "€\u0081\u008d\u008f\u0090\u009dŸÿ");
  CHECK(repaired_utf8("\xed\xa0\x80") == "í\u00a0€");  // UTF-8 has no surrogates.
}

TEST_CASE("a config in Windows-1252 is read, and a byte that has no meaning there does not stop that") {
  CHECK(text_of_file("a = '\xe9 \x81\x80'") == "a = 'é \ufffd€'");
}

TEST_CASE("UTF-8 stays as it is, however short, and loses only its mark") {
  const auto decode_text = GENERATE(&troupe::decode_text, &text_of_file);
  const std::string text = GENERATE("", "a", "ab", "1,2\n", "+/v8,b\n", "名前,値\n", "é");
  CHECK(decode_text(text) == text);
  CHECK(decode_text("\xef\xbb\xbf" + text) == text);
}

}  // namespace
}  // namespace troupe::testing
