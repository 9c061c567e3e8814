#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct XXH3_state_s;  // NOLINT(readability-identifier-naming): xxHash's.

namespace troupe {

/// XXH3: it notices damage at memory speed, and is no defence against forgery.
class checksum {
public:
  checksum();
  void add(std::string_view bytes);
  /// Sixteen hexadecimal digits.
  std::string hex() const;
  /// Of all 128 bits, where it has to tell many files apart.
  std::string wide_hex() const;

private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

std::uint64_t hash_of(std::string_view bytes);
std::string checksum_of(std::string_view bytes);

}  // namespace troupe
