#pragma once

#include <string>

namespace troupe {

struct endpoint {
  std::string host;
  int port = 0;

  /// "HOST:PORT" or "[IPV6]:PORT". Throws `input_error`.
  static endpoint parse(const std::string& text, const std::string& where);
  std::string text() const;
};

}  // namespace troupe
