#include "runtime/views/report/decode_samples.hpp"

#include <fstream>

#include "messages/json.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {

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
    if (row.contains("reference")) sample.reference = shown(row["reference"]);
    row.erase("row");
    row.erase("reference");
    // A script's decoder names its own fields.
    sample.prediction = shown(row.size() == 1 ? row.front() : row);
  }
  return samples;
}

}  // namespace troupe
