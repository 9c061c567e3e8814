// Where a run goes besides its directory: a store, notices and trackers. No result depends on these.
#pragma once

#include "runtime/core/config/reader.hpp"

namespace troupe {

/// As it was written, with each `${NAME}` still in it.
struct outlet_config {
  std::string store;
  double store_timeout_secs = 300;
  std::optional<std::vector<std::string>> notify_urls;  // None: the user's defaults.
  std::string mlflow;
  std::string wandb;
};

outlet_config read_outlets(const section& root);
/// From a document that may hold any other keys too. Throws `input_error`.
outlet_config outlets_in(const config_document& document);

/// What a site and a user have set once for all runs.
struct standing_defaults {
  std::vector<std::string> notify_urls;
  std::vector<std::string> submit_options;  // The site's, and then the user's.

  /// Throws `input_error`.
  static standing_defaults load();
};

/// `text` with its variables filled in. Throws `input_error` for one that is not set.
std::string with_set_variables(const std::string& text, const std::string& key);

}  // namespace troupe
