#pragma once

#include "runtime/core/base/random.hpp"
#include "runtime/worker/data/data_source.hpp"

namespace troupe::testing {

/// Every row of a source as the model would get it.
class gathered final : public batch_memory {
public:
  /// Learns the schema from `training`, and encodes `other`, which may be the same source.
  gathered(const data_source& training, const data_source& other, const task_config& task) {
    const std::vector<std::int64_t> all = first_numbers(training.rows());
    schema = training.learn({{&training, all}}, task);
    other.encode(schema, task, notes)->gather(first_numbers(other.rows()), *this);
  }

  float* floats(part which, const shape& sizes) override {
    return sized(which == part::inputs ? inputs : numbers, sizes);
  }
  std::int64_t* integers(part which, const shape& sizes) override {
    return sized(which == part::inputs ? tokens : labels, sizes);
  }

  head_schema schema;
  std::vector<std::string> notes;
  std::vector<float> inputs;
  std::vector<std::int64_t> tokens;
  std::vector<float> numbers;
  std::vector<std::int64_t> labels;

private:
  template <class Number>
  static Number* sized(std::vector<Number>& values, const shape& sizes) {
    values.resize(static_cast<std::size_t>(bytes_of(element_type::u8, sizes).value()));
    return values.data();
  }
};

}  // namespace troupe::testing
