#include "runtime/cluster/file_catalogue.hpp"

#include "runtime/base/errors.hpp"
#include "runtime/cluster/file_transfer.hpp"
#include "runtime/storage/run_layout.hpp"

namespace troupe {
namespace {

constexpr std::size_t checkpoints_remembered = 4096;

}  // namespace

file_catalogue::file_catalogue(const run_plan& plan) : run_directory_{plan.directory} {
  for (const std::vector<trial_id>& trials : trials_to_inspect(plan.config)) {
    const trial_config config = plan.config.trial(trials.front());
    for (const auto& [name, set] : config.data)
      for (const std::string& file : {set.inputs, set.targets, set.file}) publish(file, false);
    publish(config.task.init_from, false);
    for (const std::string& file : config.task.files) publish(file, true);
    for (const std::string& file : plan.inspections.at(inspection_key(config)).imported_files) publish(file, true);
  }
}

void file_catalogue::publish(const std::string& file, bool for_every_job) {
  if (file.empty()) return;
  if (std::filesystem::is_directory(file)) {
    // The run may be kept beside the data, and its keys are not for nodes.
    if (std::filesystem::exists(path{file} / layout::journal)) return;
    for (const std::string& name : real_file_system().list(file)) publish(path{file} / name, for_every_job);
    return;
  }
  if (!std::filesystem::is_regular_file(file))
    throw input_error{"task.files", file + " is not a file or a folder", "correct the path"};
  if (for_every_job) manifest_.for_every_job.push_back(file);
  if (!manifest_.files.contains(file)) lasting_[(manifest_.files[file] = hash_file(file)).hash] = file;
}

protocol::file_entry file_catalogue::publish_checkpoint(trial_id trial, step_number step) {
  const path file = run_directory_ / layout::checkpoint(trial, step);
  protocol::file_entry entry = hash_file(file);
  const std::scoped_lock lock{mutex_};
  checkpoints_.emplace_front(entry.hash, file);
  if (checkpoints_.size() > checkpoints_remembered) checkpoints_.pop_back();
  return entry;
}

path file_catalogue::find(const std::string& hash) {
  if (const auto found = lasting_.find(hash); found != lasting_.end()) return found->second;
  const std::scoped_lock lock{mutex_};
  for (const auto& [known, file] : checkpoints_)
    if (known == hash) return file;
  throw link_error{"the run has published no such file"};
}

}  // namespace troupe
