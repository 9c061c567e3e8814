#include "runtime/worker/data/cell_text.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <vector>

#include "runtime/core/base/text.hpp"
#include "runtime/worker/data/encoding.hpp"

namespace troupe {
namespace {

constexpr std::size_t longest_number = 400;

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

std::optional<double> parse_plain(std::string_view text) {
  double value = 0;
  const auto [end, problem] = std::from_chars(text.begin(), text.end(), value);
  if (problem != std::errc{} || end != text.end() || !std::isfinite(value)) return std::nullopt;
  return value;
}

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  for (std::size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
}

/// Takes the marks out of 1,234,567, and leaves anything that is not grouped in threes.
void remove_grouping(std::string& whole, char mark) {
  const std::vector<std::string> groups = split(whole, mark);
  const auto is_group = [](const std::string& group) {
    return group.size() == 3 && std::ranges::all_of(group, is_digit);
  };
  const std::string_view first = std::string_view{groups.front()}.substr(whole.starts_with('-') ? 1 : 0);
  if (!first.empty() && first.size() <= 3 && first.front() != '0' &&
      std::all_of(groups.begin() + 1, groups.end(), is_group))
    std::erase(whole, mark);
}

}  // namespace

bool is_missing(std::string_view cell) {
  if (cell.size() > 4) return false;
  const std::string word = lowercase(cell);
  return word.empty() || word == "na" || word == "n/a" || word == "nan" || word == "null" || word == "#n/a";
}

std::optional<double> parse_number(std::string_view cell, char decimal, bool grouped) {
  if (decimal == '.')
    if (const auto plain = parse_plain(cell)) return plain;
  if (cell.size() > longest_number || std::ranges::none_of(cell, is_digit)) return std::nullopt;
  std::string text{cell.substr(cell.starts_with('+') ? 1 : 0)};
  if (text.find_first_not_of("0123456789-,") != std::string::npos) {
    text = repaired_utf8(text);
    replace_all(text, "\u2212", "-");
    for (const char* gap : {"\u00a0", "\u202f", "\u2009", "\u2019", "'"}) replace_all(text, gap, " ");
  }
  const std::size_t point = std::min(text.find(decimal), text.size());
  std::string whole = text.substr(0, point);
  const char other = decimal == '.' ? ',' : '.';
  if (whole.find(' ') != std::string::npos) remove_grouping(whole, ' ');
  if (grouped && whole.find(other) != std::string::npos) remove_grouping(whole, other);
  if (whole.find(other) != std::string::npos) return std::nullopt;
  return parse_plain(point == text.size() ? whole : whole + "." + text.substr(point + 1));
}

bool looks_like_amount(std::string_view cell) {
  std::string rest{cell};
  for (const char* sign : {"$", "€", "£", "¥", "₹", "\u00a0", "\u2212", "USD", "EUR", "GBP", "CHF"})
    replace_all(rest, sign, "");
  const bool dashed = rest.find('-', 1) != std::string::npos;  // A date or a range.
  return !dashed && std::ranges::any_of(rest, is_digit) &&
         rest.find_first_not_of("0123456789.,%()+-'=\" ") == std::string::npos;
}

bool share_a_unit(const std::vector<std::string>& texts) {
  const auto unit_of = [](std::string_view text) {
    const std::size_t end = std::min(text.find_first_not_of("0123456789.,+-"), text.size());
    return std::ranges::any_of(text.substr(0, end), is_digit) ? trimmed(text.substr(end)) : std::string_view{};
  };
  const std::string_view unit = texts.empty() ? std::string_view{} : unit_of(texts.front());
  return !unit.empty() && std::ranges::all_of(texts, [&](const std::string& text) { return unit_of(text) == unit; });
}

std::string column_key(std::string_view name) {
  std::string key = lowercase(repaired_utf8(name));
  for (const char* unseen : {"\u00a0", "\u200b", "\ufeff"}) replace_all(key, unseen, "");
  std::erase_if(key, [](char letter) { return std::string_view{" _-\t\r\n"}.find(letter) != std::string_view::npos; });
  return key;
}

}  // namespace troupe
