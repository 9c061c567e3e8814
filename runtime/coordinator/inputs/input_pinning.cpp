#include "runtime/coordinator/inputs/input_pinning.hpp"

#include "runtime/coordinator/inputs/input_files.hpp"
#include "runtime/core/base/checksum.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {

input_pinning::input_pinning(const trial_config& config, const std::optional<run_inputs>& earlier, int times_changed,
                             file_contents frozen)
    : inputs_{.home = home_of(config), .files = data_sets_of(config)},
      snapshot_{config, std::move(frozen)},
      times_changed_{times_changed} {
  if (!earlier) return;
  inputs_.outputs = earlier->outputs;
  for (const auto& [file, input] : earlier->files)
    if (input.kind != input_kind::data_set)
      add(file, input.kind == input_kind::code ? input.kind : kind_for(file, inputs_.files));
}

void input_pinning::add(const std::string& file, input_kind kind) {
  if (inputs_.files.contains(file) || inputs_.files.size() >= most_input_files ||
      std::ranges::count(inputs_.outputs, file) > 0)
    return;
  if (snapshot_.is_frozen(file)) {
    kind = kind == input_kind::code ? kind : input_kind::small_file;
  } else if (!last_change_of(file) || is_off_limits(file, inputs_.home)) {
    return;
  }
  if (!input_record{kind}.is_pinned()) {
    if (const auto input = describe_input(file, kind)) inputs_.files[file] = *input;
  } else if (const std::string* content = snapshot_.add(file, kind)) {
    inputs_.files[file] = describe_pinned(kind, *content);
  }
}

bool input_pinning::take(task_inspected& found) {
  bool is_as_pinned = true;
  for (const std::string& file : found.files.written) {
    if (inputs_.files.erase(file) > 0 || found.files.read.contains(file)) inputs_.outputs.push_back(file);
    snapshot_.forget(file);
  }
  checksum sum;
  for (const path name : std::set(found.imported_files.begin(), found.imported_files.end())) {
    const std::string file = name.lexically_normal();
    const std::string* content = snapshot_.add(file, input_kind::code);
    if (content == nullptr) continue;
    sum.add(*content);
    add(file, input_kind::code);
    is_as_pinned =
        is_as_pinned && describe_input(file, input_kind::code) == describe_pinned(input_kind::code, *content);
  }
  if (found.script) found.code_fingerprint = sum.hex();
  for (const auto& [file, last_change] : found.files.read) {
    add(file, kind_for(file, inputs_.files));
    is_as_pinned = is_as_pinned && (!inputs_.files.contains(file) || last_change_of(file) == last_change);
  }
  for (const std::string& folder : found.import_folders) snapshot_.add_folder(folder);
  inputs_.packages.insert(found.packages.begin(), found.packages.end());
  return is_as_pinned;
}

void input_pinning::complete(run_plan& plan) {
  plan.script.may_reuse_inspection = true;
  for (auto& [key, done] : plan.inspections)
    if (!take(done.found)) plan.script.may_reuse_inspection = false;
  // Nothing tells which of them a plugin reads.
  if (const auto* torch = std::get_if<torch_config>(&plan.config.first().engine_config))
    for (const std::string& file : torch->task.files) add(file, input_kind::large_file);
  if (!snapshot_.empty() || plan.config.first().engine() == engine_kind::script) {
    inputs_.root = snapshot_.root();
    // Jobs add to the copy, and what they added must not outlive a change.
    inputs_.copy =
        fmt::format("{}/{}", layout::code, checksum_of(snapshot_.fingerprint() + std::to_string(times_changed_)));
  }
  plan.inputs = inputs_;
}

}  // namespace troupe
