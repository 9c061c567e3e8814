#include "runtime/core/base/checksum.hpp"

#include <fmt/format.h>
#include <xxhash.h>

namespace troupe {

checksum::checksum() : state_{XXH3_createState(), [](XXH3_state_s* state) { XXH3_freeState(state); }} {
  if (!state_) throw std::bad_alloc{};
  XXH3_64bits_reset(state_.get());
}

void checksum::add(std::string_view bytes) { XXH3_64bits_update(state_.get(), bytes.data(), bytes.size()); }

std::string checksum::hex() const { return fmt::format("{:016x}", XXH3_64bits_digest(state_.get())); }

std::string checksum::wide_hex() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(state_.get());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::uint64_t hash_of(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

std::string checksum_of(std::string_view bytes) { return fmt::format("{:016x}", hash_of(bytes)); }

}  // namespace troupe
