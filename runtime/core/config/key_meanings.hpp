// What each key means, in a user's words. Its type, default and rule come from the line that reads it.
#pragma once

#include <string_view>
#include <vector>

namespace troupe {

struct key_meaning {
  std::string_view key;
  std::string_view meaning;
  std::string_view otherwise = "none";  // Describes the default, where the parser has no fixed one.
};

struct key_topic {
  std::string_view name;
  std::vector<key_meaning> keys;
};

std::vector<key_topic> script_key_meanings();
/// Only the keys that a script lacks, or that mean something else there.
std::vector<key_topic> libtorch_key_meanings();

}  // namespace troupe
