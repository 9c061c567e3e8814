#pragma once

#include "runtime/core/base/errors.hpp"
#include "runtime/core/config/run_config.hpp"

namespace troupe::testing {

inline constexpr const char* least_config = R"([data.train]
inputs = "x.npy"
targets = "y.npy"
)";

/// `least_config`, then `more`, then the assignments. It has `max_steps` unless those give a length.
inline run_config run_config_with(const std::string& more, const std::vector<std::string>& assignments = {}) {
  config_document document = config_document::parse(least_config + more, "/work/net.toml");
  for (const std::string& assignment : assignments) document.assign(assignment);
  if (find_key(document.tree(), {"train", "max_steps"}) == nullptr &&
      find_key(document.tree(), {"train", "max_epochs"}) == nullptr)
    document.assign("train.max_steps=1000");
  return run_config{document};
}

inline trial_config config_with(const std::vector<std::string>& assignments) {
  return run_config_with("", assignments).first();
}

/// Empty if nothing is thrown.
template <class Action>
std::string input_error_of(Action action) {
  try {
    action();
  } catch (const input_error& error) {
    return error.what();
  }
  return {};
}

}  // namespace troupe::testing
