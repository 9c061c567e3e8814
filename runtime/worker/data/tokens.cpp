#include "runtime/worker/data/tokens.hpp"

#include <algorithm>

namespace troupe {

std::vector<std::string_view> tokens_of(std::string_view text, std::string_view unit) {
  std::vector<std::string_view> tokens;
  for (std::size_t start = 0, end = 0; start < text.size(); start = end) {
    if (unit == "words") {
      start = std::min(text.find_first_not_of(' ', start), text.size());
      end = std::min(text.find(' ', start), text.size());
    } else {
      end = start + 1;
      while (end < text.size() && (static_cast<unsigned char>(text[end]) & 0xc0U) == 0x80U) ++end;
    }
    if (end > start) tokens.push_back(text.substr(start, end - start));
  }
  return tokens;
}

}  // namespace troupe
