#include "runtime/core/base/text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>

namespace troupe {
namespace {

bool is_space(char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

/// The nearest place at or before `at` that is not inside a UTF-8 character.
std::size_t character_start(std::string_view text, std::size_t at) {
  while (at > 0 && at < text.size() && (static_cast<unsigned char>(text[at]) & 0xc0U) == 0x80U) --at;
  return at;
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view no_break_space = "\xc2\xa0";
  while (!text.empty()) {
    if (is_space(text.front())) {
      text.remove_prefix(1);
    } else if (is_space(text.back())) {
      text.remove_suffix(1);
    } else if (text.starts_with(no_break_space)) {
      text.remove_prefix(no_break_space.size());
    } else if (text.ends_with(no_break_space)) {
      text.remove_suffix(no_break_space.size());
    } else {
      break;
    }
  }
  return text;
}

std::string lowercase(std::string_view text) {
  std::string lower{text};
  for (char& letter : lower)
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  return lower;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (std::size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
    end = text.find(separator);
    parts.emplace_back(text.substr(0, end));
  }
  return parts;
}

std::string joined(const std::vector<std::string>& parts, std::string_view separator) {
  return fmt::to_string(fmt::join(parts, separator));
}

std::optional<std::string> closest(std::string_view word, const std::vector<std::string>& candidates) {
  constexpr std::size_t longest_compared = 200;
  const std::string wanted = lowercase(word.substr(0, longest_compared));
  std::optional<std::string> best;
  std::size_t best_distance = std::max<std::size_t>(2, (wanted.size() + 2) / 3) + 1;
  for (const std::string& candidate : candidates) {
    const std::size_t distance = edit_distance(wanted, lowercase(candidate.substr(0, longest_compared)));
    if (distance < best_distance && distance < wanted.size()) {
      best = candidate;
      best_distance = distance;
    }
  }
  return best;
}

std::string suggestion(std::string_view word, const std::vector<std::string>& candidates) {
  constexpr std::size_t most_listed = 20;
  if (const auto near = closest(word, candidates)) return "did you mean " + quoted_value(*near) + "?";
  if (candidates.empty()) return "remove it";
  std::vector<std::string> listed;
  for (const std::string& candidate : candidates)
    if (listed.size() < most_listed) listed.push_back(quoted_value(candidate));
  return "use one of " + joined(listed) + (candidates.size() > most_listed ? ", ..." : "");
}

std::string printable(std::string_view text) {
  std::string shown;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const auto byte = static_cast<unsigned char>(text[at]);
    const auto following = static_cast<unsigned char>(at + 1 < text.size() ? text[at + 1] : 0);
    if (byte == 0xc2 && following >= 0x80 && following <= 0x9f) {
      shown += fmt::format("\\x{:02x}", following);
      ++at;
    } else if ((byte < 0x20 && byte != '\n' && byte != '\t') || byte == 0x7f) {
      shown += fmt::format("\\x{:02x}", byte);
    } else {
      shown += text[at];
    }
  }
  return shown;
}

std::string quoted_value(std::string_view text) {
  constexpr std::size_t longest = 80;
  std::string shown = printable(text.substr(0, character_start(text, longest)));
  std::ranges::replace(shown, '\n', ' ');
  return "`" + shown + (text.size() > longest ? "...`" : "`");
}

std::string abridged(std::string_view text, std::size_t limit) {
  constexpr std::string_view gap = "\n[...]\n";
  if (text.size() <= limit) return std::string{text};
  const std::size_t half = (limit - gap.size() - 3) / 2;
  return fmt::format("{}{}{}", text.substr(0, character_start(text, half)), gap,
                     text.substr(character_start(text, text.size() - half)));
}

std::string byte_count(std::int64_t bytes) {
  if (bytes < 1024) return counted(bytes, "byte");
  auto amount = static_cast<double>(bytes);
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    amount /= 1024;
    if (amount < 1024) return fmt::format("{:.1f} {}", amount, unit);
  }
  return fmt::format("{:.1f} TiB", amount / 1024);
}

std::string time_span(double seconds) {
  if (seconds < 59.95) return fmt::format("{:.1f} s", seconds);
  const std::int64_t whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{} min {} s", whole / 60, whole % 60);
  return fmt::format("{} h {} min", whole / 3600, whole % 3600 / 60);
}

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

bool matches_pattern(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), FNM_NOESCAPE) == 0;
}

bool matches_any(const std::string& name, std::initializer_list<const char*> patterns) {
  return std::ranges::any_of(patterns, [&](const char* pattern) { return matches_pattern(pattern, name); });
}

std::string shell_word(const std::string& word) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view{"/._-+,:@"}.find(static_cast<char>(letter)) != std::string::npos;
  };
  return std::ranges::all_of(word, is_plain) ? word : "'" + joined(split(word, '\''), R"('\'')") + "'";
}

std::string with_variables(std::string text, const std::function<void(const std::string&)>& unset) {
  for (std::size_t start = text.find("${"); start != std::string::npos; start = text.find("${", start)) {
    const std::size_t end = text.find('}', start);
    const std::string name = text.substr(start + 2, end - start - 2);
    const char* value = end == std::string::npos ? nullptr : name == "$" ? "$" : std::getenv(name.c_str());
    if (value == nullptr) {
      unset(name);
      break;
    }
    text.replace(start, end - start + 1, value);
    start += std::string_view{value}.size();
  }
  return text;
}

std::string spoken(std::string_view name) { return joined(split(name, '_'), " "); }

}  // namespace troupe
