#include "runtime/worker/data/spellings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "runtime/core/base/text.hpp"
#include "runtime/worker/data/cell_text.hpp"
#include "runtime/worker/data/encoding.hpp"

namespace troupe {
namespace {

/// One that a double holds exactly, and that is no code with leading zeros.
std::optional<double> plain_number(std::string_view cell, char decimal) {
  const bool padded = cell.size() > 1 && cell[0] == '0' && cell[1] != decimal;
  const bool plain = cell.size() < 16 && cell.find_first_not_of("0123456789.,-") == std::string_view::npos;
  return plain && !padded ? parse_number(cell, decimal, false) : std::nullopt;
}

using text_places = std::unordered_map<std::string, std::int64_t>;

/// `no_place` for a number that has several spellings.
text_places by_shortest_spelling(const std::vector<std::string>& texts) {
  text_places places;
  for (std::size_t index = 0; index < texts.size(); ++index)
    if (const auto [entry, added] = places.emplace(shortest_spelling(texts[index]), index); !added)
      entry->second = no_place;
  return places;
}

std::int64_t place_of(const text_places& places, const std::string& text) {
  const auto found = places.find(text);
  return found == places.end() ? no_place : found->second;
}

}  // namespace

std::string spelling_of(std::string_view cell, char decimal) {
  std::string text = repaired_utf8(cell);
  if (decimal != '.' && plain_number(cell, decimal)) std::ranges::replace(text, decimal, '.');
  return text;
}

std::string shortest_spelling(const std::string& text, char decimal) {
  const auto number = plain_number(text, decimal);
  return number ? fmt::to_string(*number) : text;
}

std::vector<std::int64_t> places_in(const std::vector<std::string>& known, const std::vector<std::string>& texts) {
  text_places exact;
  text_places one_form;
  text_places caseless;
  for (const std::string& text : known) {
    one_form.emplace(composed(text), exact.size());
    caseless.emplace(lowercase(text), exact.size());
    exact.emplace(text, exact.size());
  }
  const text_places known_numbers = by_shortest_spelling(known);
  const text_places own_numbers = by_shortest_spelling(texts);
  std::vector<std::int64_t> places;
  places.reserve(texts.size());
  for (const std::string& text : texts) {
    std::int64_t place = place_of(exact, text);
    if (place == no_place) place = place_of(one_form, composed(text));
    if (place == no_place) place = place_of(caseless, lowercase(text));
    if (const std::string number = shortest_spelling(text); place == no_place && own_numbers.at(number) != no_place)
      place = place_of(known_numbers, number);
    places.push_back(place);
  }
  return places;
}

std::optional<look_alikes> find_look_alikes(const std::vector<std::string>& texts) {
  std::optional<look_alikes> found;
  std::unordered_map<std::string, std::size_t> earlier;
  for (std::size_t index = 0; index < texts.size(); ++index) {
    const std::string shortest = shortest_spelling(texts[index]);
    std::string look = folded(shortest);
    std::erase_if(look, [](unsigned char letter) { return letter <= ' '; });
    if (look.ends_with('.')) look.pop_back();
    const auto [twin, added] = earlier.emplace(std::move(look), index);
    if (added) continue;
    if (!found) found = {twin->second, index, 0, shortest_spelling(texts[twin->second]) == shortest};
    ++found->count;
  }
  return found;
}

}  // namespace troupe
