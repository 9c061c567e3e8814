#include "runtime/coordinator/nodes/file_catalogue.hpp"

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/input_file.hpp"
#include "runtime/core/storage/checkpoint.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/platform/network/file_transfer.hpp"

namespace troupe {
namespace {

constexpr std::size_t checkpoints_remembered = 4096;

}  // namespace

file_catalogue::file_catalogue(const run_plan& plan) : run_directory_{plan.directory} {
  for (const std::vector<trial_id>& trials : trials_to_inspect(plan.config)) {
    const trial_config config = plan.config.trial(trials.front());
    if (const auto* torch = std::get_if<torch_config>(&config.engine_config)) {
      for (const auto& [name, set] : torch->data)
        for (const std::string& file : {set.inputs, set.targets, set.file}) publish(file, false);
      publish(torch->task.init_from, false);
      for (const path& part : parts_beside(real_file_system(), torch->task.init_from)) publish(part, false);
      for (const std::string& file : torch->task.files) publish(file, true);
    } else {
      for (const std::string& file : config.script().files) publish(file, true);
    }
  }
  if (!plan.inputs.copy.empty()) pinned_inputs_ = plan.directory / plan.inputs.copy;
}

protocol::file_list file_catalogue::manifest() {
  const std::scoped_lock lock{mutex_};
  if (pinned_inputs_.empty()) return manifest_;
  std::erase_if(manifest_.for_every_job,
                [&](const path& file) { return stays_inside(file.lexically_relative(pinned_inputs_)); });
  publish(pinned_inputs_, true);
  return manifest_;
}

void file_catalogue::publish(const std::string& file, bool for_every_job) {
  if (file.empty() || file.ends_with(partial_suffix)) return;
  if (std::filesystem::is_directory(file)) {
    // The run may be kept beside the data, and its keys are not for nodes.
    if (std::filesystem::exists(path{file} / layout::journal)) return;
    for (const std::string& name : real_file_system().list(file)) publish(path{file} / name, for_every_job);
    return;
  }
  if (!std::filesystem::is_regular_file(file))
    throw input_error{config_key{"task.files"}, file + " is not a file or a folder", "correct the path"};
  if (for_every_job) manifest_.for_every_job.push_back(file);
  if (!manifest_.files.contains(file)) lasting_[(manifest_.files[file] = hash_file(file)).hash] = file;
}

protocol::file_list file_catalogue::publish_checkpoint(const attempt_id& reader, const checkpoint_ref& checkpoint) {
  protocol::file_list list;
  // The names are made here, so that nothing that a node says becomes a path.
  const std::string own = layout::checkpoint_name(checkpoint.step);
  for (const checkpoint_file& file : checkpoint.files) {
    if (file.name != own && file.hash.find_first_not_of("0123456789abcdef") != std::string::npos)
      throw link_error{"that is no hash"};
    const std::string name = file.name == own ? own : layout::part_name(file.hash);
    list.files[name] = publish_for(reader, run_directory_ / layout::checkpoint_file(reader.trial, name));
  }
  return list;
}

protocol::file_entry file_catalogue::publish_for(const attempt_id& reader, const path& file) {
  const std::string stamp = modification_stamp(file);
  {
    const std::scoped_lock lock{mutex_};
    // A job that has been restarted may have been sent something that did not match, so for it the file is read anew.
    const auto known = std::ranges::find(checkpoints_, stamp, &hashed_file::stamp);
    if (known != checkpoints_.end() &&
        known->readers.try_emplace(reader.job, reader.number).first->second == reader.number) {
      known->published_as = file;
      return known->entry;
    }
  }
  protocol::file_entry entry = hash_file(file);
  remember({stamp, entry, file, {{reader.job, reader.number}}});
  return entry;
}

void file_catalogue::note_hash(const path& file, const protocol::file_entry& entry) {
  remember({.stamp = modification_stamp(file), .entry = entry});
}

void file_catalogue::remember(hashed_file file) {
  const std::scoped_lock lock{mutex_};
  checkpoints_.push_front(std::move(file));
  if (checkpoints_.size() > checkpoints_remembered) checkpoints_.pop_back();
}

path file_catalogue::find(const std::string& hash) {
  const std::scoped_lock lock{mutex_};
  if (const auto found = lasting_.find(hash); found != lasting_.end()) return found->second;
  // Two trials can have the same checkpoint, of which one has been removed since.
  for (const hashed_file& known : checkpoints_)
    if (known.entry.hash == hash && modification_stamp(known.published_as) == known.stamp) return known.published_as;
  throw link_error{"the run has published no such file"};
}

}  // namespace troupe
