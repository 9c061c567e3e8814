// bench-table FILE: loads a table whose target is `label`, and learns its scaling, as a trainer does.
#include <fmt/format.h>

#include "bench/usage.hpp"
#include "runtime/core/base/random.hpp"
#include "runtime/worker/data/data_source.hpp"

int main(int count, char** arguments) {
  using namespace troupe;
  if (count != 2) return 2;
  const task_config task{.kind = "classifier"};
  double tensor_bytes = 0;
  const double seconds = bench::seconds_for([&] {
    const auto source = load_table({.file = arguments[1], .target = "label", .decimal = "auto"}, task);
    const std::vector<std::int64_t> rows = first_numbers(source->rows());
    const head_schema schema = source->learn({{source.get(), rows}}, task);
    std::vector<std::string> notes;
    source->encode(schema, task, notes);
    tensor_bytes = static_cast<double>(source->rows() * ((4 * schema.input_shape.front()) + 8));
  });
  fmt::print(R"({{"seconds": {}, "memory_ratio": {}}})", seconds, bench::peak_megabytes() * 1e6 / tensor_bytes);
}
