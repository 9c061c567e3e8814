#include "runtime/coordinator/store/store_state.hpp"

#include <fstream>

#include "runtime/core/storage/run_layout.hpp"

namespace troupe {

std::optional<store_state> store_state::of(const path& directory) {
  const json fields = json::parse(std::ifstream{directory / layout::store_state}, nullptr, false);
  if (!fields.is_object() || fields.value("format", json{}) != store_state{}.format) return std::nullopt;
  return json_as<store_state>(fields);
}

bool store_state::is_current(const path& directory) const {
  std::error_code absent;
  return is_whole && problem.empty() &&
         std::cmp_equal(journal_bytes, std::filesystem::file_size(directory / layout::journal, absent));
}

void store_state::save(const path& directory) const {
  write_atomically(real_file_system(), directory / layout::store_state, to_text(as_json(*this)) + "\n");
}

}  // namespace troupe
