#include "runtime/core/config/stored_config.hpp"

#include "runtime/core/base/text.hpp"

namespace troupe {

json upgrade_stored_config(json config, int journal_format) {
  if (journal_format > 1) return config;
  const json was = config;
  const auto fill = [&](const key_path& key, json value) {
    const bool is_swept = find_key(was, {"sweep", "space", joined(key, ".")}) != nullptr;
    if (!is_swept && find_key(was, key) == nullptr) make_key(config, key) = std::move(value);
  };
  if (find_key(was, {"recovery", "spike_factor"}) != nullptr) {
    fill({"recovery", "spike_steps"}, 3);
    fill({"recovery", "spike_window"}, 100);
  }
  fill({"recovery", "skip_batches"}, 0);
  fill({"recovery", "rate_factor"}, 1.0);
  fill({"recovery", "max_depth"}, 1);
  fill({"recovery", "autopsy_secs"}, 120.0);
  const json data = was.value("data", json::object());
  for (const auto& [name, set] : data.items()) {
    if (set.contains("inputs")) fill({"data", name, "allow_non_finite"}, true);
    if (!set.contains("target")) continue;
    for (const char* leniency : {"merge_spellings", "allow_total_row", "keep_unicode_forms"})
      fill({"data", name, leniency}, true);
  }
  return config;
}

}  // namespace troupe
