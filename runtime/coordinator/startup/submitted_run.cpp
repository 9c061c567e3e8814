#include "runtime/coordinator/startup/submitted_run.hpp"

#include "runtime/coordinator/inputs/input_files.hpp"
#include "runtime/coordinator/store/stored_view.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/config/outlet_config.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

path submitted_copy() { return path{layout::batch} / layout::code; }

}  // namespace

void check_code_against_store(const run_config& config, const code_snapshot& code, on_changes way) {
  const std::string url = with_set_variables(outlets_in(config.document()).store, "store");
  if (url.empty() || way != on_changes::refuse) return;
  // The script's own may be only in a pod's image, or on the cluster's other machines.
  python_choice python = python_choice::usual();
  if (const auto* script = std::get_if<script_config>(&config.first().engine_config);
      script != nullptr && real_file_system().exists(script->python))
    python.program = script->python;
  fsspec_store store{url, std::make_shared<outlet_helper>(python)};
  if (!asking_store(url, [&] { return latest_commit(store); })) return;
  const stored_view view{url, files_for(view_needs::nothing_more), false, python};
  const std::optional<earlier_run> run = earlier_run::in(view.folder());
  const run_inputs inputs = run ? run->inputs_for(config).value_or(run_inputs{}) : run_inputs{};
  std::vector<std::string> changed;
  for (const auto& [file, input] : changed_files(inputs))
    if (code.contents().contains(file)) changed.push_back(input_name(inputs.home, file));
  if (!changed.empty())
    throw input_error{url, "changed since the run in it began: " + abridged(joined(changed), 2000),
                      "add --as-it-was to go on from the run's own copies; or add --accept-changes to go on with the "
                      "changes; or start anew with another --store"};
}

code_snapshot snapshot_for_later(const run_config& config) {
  code_snapshot code{config.first(), {}, true};
  if (config.first().engine() == engine_kind::script) code.add_folder(config.first().script().directory);
  return code;
}

void submitted_run::save(const path& directory, const code_snapshot& code) {
  file_system& files = real_file_system();
  files.remove(directory / submitted_copy());
  code.write(files, directory / submitted_copy());
  code_root = code.root();
  code_files = keys_of(code.contents());
  write_privately(files, directory / layout::batch / file_name, to_text(as_json(*this)) + "\n");
}

run_request submitted_run::request_for(const path& directory, int starts) const {
  run_request request{
      .config = config,
      .directory = directory,
      .trust_network = trust_network,
      .if_changed = accepts_changes && starts == starts_before ? on_changes::accept : on_changes::as_it_was};
  if (nodes > 1 || slot_jobs > 1) {
    request.listen = "0.0.0.0:0";
    request.slots = nodes > 1 ? 0 : slots_a_job();
  }
  if (code_files.empty()) return request;
  request.frozen = {.root = code_root, .copy = submitted_copy()};
  for (const std::string& file : code_files)
    request.frozen->contents[file] =
        read_whole(real_file_system(), directory / submitted_copy() / layout::pinned(code_root, file));
  return request;
}

}  // namespace troupe
