#pragma once

#include "messages/jobs.hpp"
#include "runtime/core/base/file_system.hpp"

namespace troupe {

/// Pins the files that a job comes upon after the inspection, such as a module that is first imported in the loop.
class input_keeper {
public:
  /// `began` is when the command did, in Unix seconds. With `has_nodes`, a name may come from another machine, which
  /// then gets the copy. So only what is the project's own, and open to all, is pinned.
  input_keeper(run_inputs inputs, path run_directory, double began, bool has_nodes)
      : inputs_{std::move(inputs)}, run_{std::move(run_directory)}, began_{began}, has_nodes_{has_nodes} {}

  /// What was new. Throws `storage_error`.
  std::optional<events::inputs_added> operator()(const files_used& used);

private:
  std::optional<input_record> pin(const path& file, std::int64_t last_change) const;

  run_inputs inputs_;
  path run_;
  double began_;
  bool has_nodes_;
};

}  // namespace troupe
