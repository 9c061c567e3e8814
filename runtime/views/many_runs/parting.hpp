// Where two runs first made different steps.
#pragma once

#include "runtime/core/storage/step_record.hpp"
#include "runtime/views/report/run_overview.hpp"

namespace troupe {

struct parting {
  std::string one;
  std::string other;
  std::int64_t steps_alike = 0;  // Of those that both have a record of, up to the first that differs.
  std::optional<step_number> step;
  std::optional<step_part> differs;
  std::vector<double> values;  // The two rates or losses.
  bool knows_batches = false;
};

/// Of their leading trials.
parting parting_of(const run_overview& one, const run_overview& other);

std::string parting_text(const parting& found);

}  // namespace troupe
