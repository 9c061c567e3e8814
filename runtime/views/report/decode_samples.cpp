#include "runtime/views/report/decode_samples.hpp"

#include <fstream>

#include "messages/json.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

/// Empty if it is anything but numbers. A module's predictions are texts, with spaces between their numbers.
std::vector<double> numbers_in(const json& value) {
  if (value.is_number()) return {value.get<double>()};
  std::vector<double> numbers;
  const auto add = [&](const json& item) {
    if (item.is_number()) numbers.push_back(item.get<double>());
    return item.is_number();
  };
  const auto add_word = [&](const std::string& word) { return add(json::parse(word, nullptr, false)); };
  const bool all = value.is_string() ? std::ranges::all_of(split(value.get<std::string>(), ' '), add_word)
                                     : value.is_array() && std::all_of(value.begin(), value.end(), add);
  return all ? numbers : std::vector<double>{};
}

void judge_sample(const json& reference, const json& prediction, decode_sample& sample) {
  sample.matches = reference == prediction;
  const std::vector<double> wanted = numbers_in(reference);
  const std::vector<double> got = numbers_in(prediction);
  if (wanted.empty() || wanted.size() != got.size()) return;
  double distance = 0;
  for (std::size_t at = 0; at < got.size(); ++at) {
    distance += std::abs(got[at] - wanted[at]);
    sample.is_fractional |= got[at] != std::round(got[at]) || wanted[at] != std::round(wanted[at]);
  }
  sample.error = got.size() == 1 ? got[0] - wanted[0] : distance / static_cast<double>(got.size());
}

}  // namespace

std::vector<decode_sample> read_decode_samples(const path& file, std::size_t most) {
  const auto shown = [](const json& value) {
    return abridged(value.is_string() ? value.get<std::string>() : to_text(value), 1000);
  };
  std::vector<decode_sample> samples;
  std::ifstream in{file};
  for (std::string line; samples.size() < most && std::getline(in, line);) {
    json row = json::parse(line, nullptr, false);
    if (!row.is_object()) continue;
    decode_sample& sample = samples.emplace_back();
    sample.row = row["row"].is_number_integer() ? row["row"].get<std::int64_t>() : std::ssize(samples) - 1;
    const json reference = row["reference"];
    row.erase("row");
    row.erase("reference");
    if (!reference.is_null()) sample.reference = shown(reference);
    // A script's decoder names its own fields.
    if (!row.contains("prediction") && row.size() != 1) {
      sample.prediction = shown(row);
      continue;
    }
    const auto prediction = row.size() == 1 ? row.begin() : row.find("prediction");
    sample.prediction = shown(*prediction);
    if (!reference.is_null()) judge_sample(reference, *prediction, sample);
    row.erase(prediction);
    if (!row.empty()) sample.rest = shown(row);
  }
  return samples;
}

}  // namespace troupe
