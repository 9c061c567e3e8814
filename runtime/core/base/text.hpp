#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// Without leading and trailing white space, no-break spaces included.
std::string_view trimmed(std::string_view text);
std::string lowercase(std::string_view text);
std::vector<std::string> split(std::string_view text, char separator);
std::string joined(const std::vector<std::string>& parts, std::string_view separator = ", ");

/// The candidate that `word` most likely is a slip for, if any is close.
std::optional<std::string> closest(std::string_view word, const std::vector<std::string>& candidates);

/// "did you mean `x`?", or else the list of candidates.
std::string suggestion(std::string_view word, const std::vector<std::string>& candidates);

/// Control characters made visible, so that users' text cannot drive a terminal. Line breaks and tabs stay.
std::string printable(std::string_view text);

/// In backticks, on one line, and cut short if it is long.
std::string quoted_value(std::string_view text);

/// At most `limit` bytes: the start and the end, which is where a traceback says what happened.
std::string abridged(std::string_view text, std::size_t limit);

std::string byte_count(std::int64_t bytes);
std::string time_span(double seconds);
/// "1 step", "2 steps".
std::string counted(std::int64_t count, std::string_view noun);

/// `*` stands for any run of characters and `?` for any one.
bool matches_pattern(const std::string& pattern, const std::string& name);
bool matches_any(const std::string& name, std::initializer_list<const char*> patterns);

/// The word as a shell has to be given it.
std::string shell_word(const std::string& word);

/// With each `${NAME}` replaced by that variable of the environment, and `${$}` by `$`. Calls `unset` for a name that
/// has no value, and stops there.
std::string with_variables(std::string text, const std::function<void(const std::string&)>& unset);

/// "early_stopped" as "early stopped".
std::string spoken(std::string_view name);

template <class Left, class Right>
std::size_t edit_distance(const Left& left, const Right& right) {
  std::vector<std::size_t> costs(right.size() + 1);
  for (std::size_t column = 0; column < costs.size(); ++column) costs[column] = column;
  for (std::size_t row = 0; row < left.size(); ++row) {
    std::size_t diagonal = costs[0]++;
    for (std::size_t column = 0; column < right.size(); ++column) {
      const std::size_t replaced = diagonal + (left[row] == right[column] ? 0 : 1);
      diagonal = costs[column + 1];
      costs[column + 1] = std::min(replaced, std::min(costs[column], diagonal) + 1);
    }
  }
  return costs.back();
}

template <class Map>
std::vector<std::string> keys_of(const Map& map) {
  std::vector<std::string> keys;
  keys.reserve(map.size());
  for (const auto& entry : map) keys.emplace_back(entry.first);
  return keys;
}

}  // namespace troupe
