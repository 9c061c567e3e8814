#include "runtime/worker/data/data_source.hpp"

#include <fmt/format.h>

#include "runtime/core/base/text.hpp"

namespace troupe {

std::string numbers_text(std::span<const double> numbers, bool single_precision) {
  std::vector<std::string> parts;
  for (const double number : numbers)
    parts.push_back(single_precision ? fmt::to_string(static_cast<float>(number)) : fmt::to_string(number));
  return parts.size() == 1 ? parts.front() : "[" + joined(parts) + "]";
}

}  // namespace troupe
