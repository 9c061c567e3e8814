#include "runtime/core/base/utf8.hpp"

#include <iconv.h>
#include <simdjson.h>

#include <algorithm>
#include <array>

namespace troupe {
namespace {

using namespace std::string_view_literals;

/// YAML's rule (1.2, section 5.2), which holds for any file that starts with a mark or with ASCII. `?` is any byte.
constexpr std::array<std::pair<std::string_view, const char*>, 6> wide_starts{{{"\0\0"sv, "UTF-32BE"},
                                                                               {"??\0\0"sv, "UTF-32LE"},
                                                                               {"\xfe\xff"sv, "UTF-16BE"},
                                                                               {"\0"sv, "UTF-16BE"},
                                                                               {"\xff\xfe"sv, "UTF-16LE"},
                                                                               {"?\0"sv, "UTF-16LE"}}};

/// What has no meaning in that encoding becomes U+FFFD.
std::string converted(std::string bytes, const char* encoding) {
  constexpr std::string_view replacement = "\ufffd";
  std::string utf8(replacement.size() * bytes.size(), '\0');
  char* read = bytes.data();
  char* written = utf8.data();
  std::size_t left = bytes.size();
  std::size_t room = utf8.size();
  iconv_t converter = ::iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(converter) == -1)
    throw std::runtime_error{std::string{"iconv cannot read "} + encoding};
  for (; ::iconv(converter, &read, &left, &written, &room), left > 0; ++read, --left, room -= replacement.size())
    written = std::ranges::copy(replacement, written).out;
  ::iconv_close(converter);
  utf8.resize(utf8.size() - room);
  return utf8;
}

}  // namespace

bool is_utf8(std::string_view text) { return simdjson::validate_utf8(text); }

std::string shown_as_utf8(std::string_view text) {
  return is_utf8(text) ? std::string{text} : converted(std::string{text}, "CP1252");
}

std::string text_of_file(std::string_view bytes) {
  const auto* wide = std::ranges::find_if(wide_starts, [&](const auto& start) {
    return std::ranges::equal(start.first, bytes.substr(0, start.first.size()),
                              [](char wanted, char found) { return wanted == '?' || wanted == found; });
  });
  const std::string text = wide == wide_starts.end() ? std::string{bytes} : converted(std::string{bytes}, wide->second);
  constexpr std::string_view mark = "\ufeff";
  return shown_as_utf8(std::string_view{text}.substr(text.starts_with(mark) ? mark.size() : 0));
}

}  // namespace troupe
