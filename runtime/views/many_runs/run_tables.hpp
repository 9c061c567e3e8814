// What `troupe list` and `troupe compare` print.
#pragma once

#include "runtime/views/many_runs/run_digest.hpp"

namespace troupe {

struct digested_runs {
  std::vector<path> directories;
  std::vector<run_digest> digests;  // One for each.
};

std::string list_text(const digested_runs& runs);
json list_json(const digested_runs& runs);

std::string comparison_text(const std::vector<run_overview>& overviews);
json comparison_json(const std::vector<run_overview>& overviews);

}  // namespace troupe
