#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// The first token numbers. A vocabulary's own tokens follow them.
enum special_token : std::int64_t { padding_token, start_token, end_token, unknown_token, first_plain_token };

/// `unit` is "characters" or "words".
std::vector<std::string_view> tokens_of(std::string_view text, std::string_view unit);

inline std::string_view token_separator(std::string_view unit) { return unit == "words" ? " " : ""; }

}  // namespace troupe
