#include "runtime/coordinator/inputs/input_keeper.hpp"

#include <algorithm>

#include "runtime/coordinator/inputs/input_files.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/core/storage/run_store.hpp"

namespace troupe {

std::optional<events::inputs_added> input_keeper::operator()(const files_used& used) {
  events::inputs_added added;
  for (const auto& [file, last_change] : used.read) {
    if (inputs_.files.contains(file) || std::ranges::count(inputs_.outputs, file) > 0) continue;
    if (const auto input = pin(file, last_change)) added.files[file] = inputs_.files[file] = *input;
  }
  for (const std::string& file : used.written) {
    if (inputs_.files.erase(file) == 0) continue;
    try_removing([&] { real_file_system().remove(run_ / inputs_.copy / layout::pinned(inputs_.root, file)); });
    inputs_.outputs.push_back(file);
    added.outputs.push_back(file);
  }
  return added.files.empty() && added.outputs.empty() ? std::nullopt : std::optional{added};
}

std::optional<input_record> input_keeper::pin(const path& file, std::int64_t last_change) const {
  if (!file.is_absolute() || file != file.lexically_normal() || stays_inside(file.lexically_relative(run_)) ||
      inputs_.files.size() >= most_input_files || is_off_limits(file, inputs_.home))
    return std::nullopt;
  const path copy = run_ / inputs_.copy / layout::pinned(inputs_.root, file);
  if (last_change_of(copy)) return describe_input(copy, kind_for(copy, {}));
  if (has_nodes_ && (!stays_inside(file.lexically_relative(inputs_.home)) || real_file_system().is_guarded(file, copy)))
    return std::nullopt;
  // One that has been written since the command began is the work of the run, or of a program that it started.
  if (last_change_of(file) != last_change || static_cast<double>(last_change) / 1e9 >= began_) return std::nullopt;
  std::optional<input_record> input = describe_input(file, kind_for(file, inputs_.files));
  if (input && input->is_pinned()) write_pinned(real_file_system(), file, copy, read_whole(real_file_system(), file));
  return input;
}

}  // namespace troupe
