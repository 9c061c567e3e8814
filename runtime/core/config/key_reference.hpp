// What `troupe keys` prints, from which the manual's tables of keys are generated.
#pragma once

#include "messages/vocabulary.hpp"
#include "runtime/core/config/reader.hpp"

namespace troupe {

struct key_entry {
  std::string topic;
  std::string key;
  std::string type;
  std::string fallback;
  bool is_literal = false;  // The fallback is a value, and no description of one.
  std::string may_change;
  std::string meaning;
};

/// Every key that the parser offers under that engine.
key_catalogue catalogue_of(engine_kind engine);

std::vector<key_entry> key_reference(engine_kind engine);

}  // namespace troupe
