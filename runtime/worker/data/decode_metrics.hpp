// How a decoder compares a prediction with its target.
#pragma once

#include <map>

#include "runtime/core/config/task_config.hpp"

namespace troupe {

/// The target that PyTorch's losses pass over.
inline constexpr int padding_target = -100;

/// A row's prediction or target. Where there are `values`, they count and the text is only for reading.
struct answer {
  std::string text;
  std::vector<double> values;
};

/// What a task of the user's means by "3" or "[[0.5, 1], [2, 3]]". Empty if the text is anything else.
std::vector<double> values_in(std::string_view text);

/// Adds one row to each metric that the task's decoders report.
void add_decoded_row(const task_config& task, const answer& target, const answer& predicted,
                     std::map<std::string, weighted_sum>& metrics);

}  // namespace troupe
