#pragma once

#include "runtime/core/base/text.hpp"
#include "tests/support/configs.hpp"
#include "tests/support/gathered.hpp"
#include "tests/support/scratch_folder.hpp"

namespace troupe::testing {

/// Learns from one table, and encodes another or the same.
struct tables : scratch_folder {
  task_config task{.kind = "classifier"};
  data_config data{.target = "label", .decimal = "auto"};

  gathered read(const std::string& training, const std::optional<std::string>& other = {}) {
    data.file = write("train.csv", training);
    const auto first = load_table(data, task);
    data.file = write("other.csv", other.value_or(training));
    return {*first, *load_table(data, task), task};
  }

  std::string error(const std::string& training, const std::optional<std::string>& other = {}) {
    return input_error_of([&] { read(training, other); });
  }

  std::string notes(const std::string& training) { return joined(read(training).notes, "\n"); }
};

}  // namespace troupe::testing
