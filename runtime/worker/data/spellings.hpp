// Labels and categories that look alike: 250.1 and 250.10, or Oslo and oslo. Within a file they are different texts.
// From one file to the next, a spreadsheet may have respelled them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// A cell as a label or a category: as it was written, but a number's decimal mark is a point.
std::string spelling_of(std::string_view cell, char decimal);

/// The same for 1, 1.0 and 1.00. Any other text stays as it is, as does 007.
std::string shortest_spelling(const std::string& text, char decimal = '.');

inline constexpr std::int64_t no_place = -1;

/// For each of one file's `texts`, its place in `known`, or `no_place`. Failing an exact match, another Unicode form or
/// case will do. So will another spelling of a number, unless either side has two.
std::vector<std::int64_t> places_in(const std::vector<std::string>& known, const std::vector<std::string>& texts);

struct look_alikes {
  std::size_t first;
  std::size_t second;
  std::int64_t count;  // Of all the texts that look like an earlier one.
  bool numbers;
};

/// The first two texts that differ only in case, spaces, a full stop, Unicode form or the spelling of a number.
std::optional<look_alikes> find_look_alikes(const std::vector<std::string>& texts);

}  // namespace troupe
