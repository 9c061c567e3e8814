// How far each of a subscriber's addresses has come, in a small file of the run's.
#pragma once

#include <fstream>

#include "messages/json.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {

inline constexpr int cursors_format = 1;

/// Without a file that can be read, a subscriber begins anew.
template <class Cursor>
std::map<std::string, Cursor> load_cursors(const path& run, const std::string& name) {
  const json stored = json::parse(std::ifstream{run / layout::outlets / name}, nullptr, false);
  if (!stored.is_object() || stored.value("format", json{}) != cursors_format) return {};
  return json_as<std::map<std::string, Cursor>>(stored.at("cursors"));
}

template <class Cursor>
void save_cursors(const path& run, const std::string& name, const std::map<std::string, Cursor>& cursors) {
  make_directories(real_file_system(), run / layout::outlets);
  write_atomically(real_file_system(), run / layout::outlets / name,
                   to_text({{"format", cursors_format}, {"cursors", as_json(cursors)}}) + "\n");
}

}  // namespace troupe
