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
    const json row = json::parse(line, nullptr, false);
    if (row.is_object())
      samples.push_back({row.value("row", std::int64_t{0}), shown(row.value("reference", json{})),
                         shown(row.value("prediction", json{}))});
  }
  return samples;
}

}  // namespace troupe
