#pragma once

#include <troupe/task.hpp>

namespace troupe {

/// A built-in task whose predictions are numbers. It has this in place of `decode`, whose texts would round them.
class numeric_task {
public:
  virtual ~numeric_task() = default;
  /// Rows first: a class's number, or a regressor's outputs in the target's units.
  virtual at::Tensor predicted_values(const batch& examples) = 0;
};

}  // namespace troupe
