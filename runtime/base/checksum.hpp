#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace troupe {

/// XXH3, 64 bits: it notices damage at memory speed, and is no defence against forgery.
class checksum {
public:
  checksum();
  void add(std::string_view bytes);
  /// Sixteen hexadecimal digits.
  std::string hex() const;

private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

std::uint64_t hash_of(std::string_view bytes);
std::string checksum_of(std::string_view bytes);

}  // namespace troupe
