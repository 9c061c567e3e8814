#include "runtime/platform/network/endpoint.hpp"

#include <fmt/format.h>

#include <charconv>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {

endpoint endpoint::parse(const std::string& text, const std::string& where) {
  const std::size_t colon = text.rfind(':');
  endpoint parsed{text.substr(0, colon), -1};
  const char* const end = text.data() + text.size();
  const bool numeric =
      colon != std::string::npos && std::from_chars(text.data() + colon + 1, end, parsed.port).ptr == end;
  if (!numeric || parsed.host.empty() || parsed.port < 0 || parsed.port > 65535)
    throw input_error{where, "expected HOST:PORT, found " + quoted_value(text), "write, for example, 0.0.0.0:7878"};
  if (parsed.host.starts_with('[') && parsed.host.ends_with(']'))
    parsed.host = parsed.host.substr(1, parsed.host.size() - 2);
  return parsed;
}

std::string endpoint::text() const {
  return fmt::format("{}:{}", host.find(':') == std::string::npos ? host : "[" + host + "]", port);
}

}  // namespace troupe
