#include "runtime/worker/loops/remote_files.hpp"

#include <unistd.h>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

using protocol::purpose;

/// The config's own names for the files that this job reads.
std::vector<std::string*> data_of(torch_config& config, const job_id& job) {
  std::set<std::string> sources;
  std::vector<std::string*> files;
  if (job.trains()) {
    for (const auto& [name, weight] : config.batching.data) sources.insert(source_of(config.data, name));
    files.push_back(&config.task.init_from);
  } else {
    sources.insert(source_of(config.data, config.scoring.at(job).data));
  }
  for (const std::string& name : sources) {
    data_config& set = config.data.at(name);
    files.insert(files.end(), {&set.inputs, &set.targets, &set.file});
  }
  return files;
}

std::vector<std::string*> code_of(torch_config& config) {
  std::vector<std::string*> files{&config.task.file, &config.task.library};
  for (auto& [name, set] : config.data) files.push_back(&set.python);
  return files;
}

}  // namespace

remote_files::remote_files(node_membership membership, worker_id worker)
    : membership_{std::move(membership)},
      worker_{worker},
      coordinator_{membership_.join_file},
      cache_{membership_.cache, membership_.cache_bytes} {}

std::unique_ptr<tls_stream> remote_files::ask(protocol::greeting request) const {
  request.session = membership_.session;
  request.worker = worker_;
  return coordinator_.open(request);
}

void remote_files::fetch(const protocol::file_entry& entry, const path& name) {
  try {
    cache_.link(entry, name, [&](writable_file& into) {
      receive_file(*ask({.wants = purpose::get, .hash = entry.hash}), entry, into);
    });
  } catch (const storage_error& error) {
    // This node's disk is no reason to end the whole run, nor to think the checkpoint damaged.
    throw std::runtime_error{with_bytes_needed(error, entry.bytes)};
  } catch (const link_error& error) {
    throw link_error{fmt::format("while fetching {}: {}", name.filename().string(), error.what())};
  }
}

/// Files keep their places relative to each other, so imports and paths beside a file work. None can leave the scratch.
path remote_files::mirror_of(const std::string& name) const {
  return membership_.scratch / "files" / (path{"/"} / name).lexically_normal().relative_path();
}

void remote_files::prepare_job_files(job_setup& setup) {
  run_at_home_ = setup.run_directory;
  // Beside the scratch folders of the workers, all of which belong to this node's stay in one run.
  setup.run_directory = membership_.scratch.parent_path() / "run";
  {
    const std::scoped_lock lock{mutex_};
    own_.emplace(setup.run_directory, setup.attempt,
                 [this](protocol::greeting request) { return ask(std::move(request)); });
  }
  own().value().fetch();
  const auto manifest = json_as<protocol::file_list>(ask({.wants = purpose::manifest})->receive());
  real_file_system().remove(mirror_of(""));
  for (const std::string& name : manifest.for_every_job) fetch(manifest.files.at(name), mirror_of(name));
  if (auto* script = std::get_if<script_config>(&setup.config.engine_config))
    return point_at_mirror(*script, setup.script);
  // A plugin may look for other files beside itself, so the copy of the code goes where the original would be.
  const script_context code = std::exchange(setup.script, {});
  for (const std::string& name : manifest.for_every_job)
    if (!code.code_copy.empty() && name.starts_with(code.code_copy + "/"))
      fetch(manifest.files.at(name), mirror_of(code.code_root + name.substr(code.code_copy.size())));
  point_at_mirror(std::get<torch_config>(setup.config.engine_config), setup.attempt.job, manifest);
}

/// A script stays in its own folder if this machine has that and `task.files` names nothing to bring.
void remote_files::point_at_mirror(script_config& script, script_context& context) const {
  context.code_copy = mirror_of(context.code_copy);
  if (script.files.empty() && real_file_system().exists(script.directory)) return;
  context.mirror = membership_.scratch / "files";
  for (std::string* name : {&script.file, &script.directory, &context.code_root})
    if (!name->empty()) *name = mirror_of(*name);
  make_directories(real_file_system(), script.directory);
}

void remote_files::point_at_mirror(torch_config& config, const job_id& job, const protocol::file_list& manifest) {
  for (std::string* name : data_of(config, job)) {
    if (name->empty()) continue;
    for (const auto& [published, entry] : manifest.files)
      if (published == *name || published.starts_with(*name + "/")) fetch(entry, mirror_of(published));
    *name = mirror_of(*name);
  }
  // First weights may be a checkpoint with parts.
  for (const auto& [published, entry] : manifest.files)
    if (job.trains() && mirror_of(published).parent_path() == path{config.task.init_from}.parent_path() &&
        matches_pattern(layout::part_name("*"), path{published}.filename()))
      fetch(entry, mirror_of(published));
  for (std::string* name : code_of(config))
    if (!name->empty()) *name = mirror_of(*name);
}

std::unique_ptr<writable_file> remote_files::stage(const path& /*run*/, const layout::job_output& output) {
  return std::make_unique<upload>(ask({.wants = purpose::put,
                                       .attempt = output.writer,
                                       .checkpoint = {output.step},
                                       .save = output.save,
                                       .rank = output.rank,
                                       .hash = output.part}));
}

std::optional<own_folders> remote_files::own() {
  const std::scoped_lock lock{mutex_};
  return own_;
}

void remote_files::before(const job_report& report) {
  const auto is_one_of = [&]<class... Reports>() { return (std::holds_alternative<Reports>(report) || ...); };
  const bool is_last = is_one_of.operator()<job_stopped, job_failed, step_examined>();
  if (!is_last && !is_one_of.operator()<checkpoint_written, share_written, eval_done, decode_done, training_finished>())
    return;
  try {
    if (const std::optional<own_folders> folders = own()) folders->send();
  } catch (const std::runtime_error&) {
    // These have to be heard of in any case.
    if (!is_last) throw;
  }
}

checkpoint_reader remote_files::open(const job_setup& job, step_number step) {
  // An evaler may read what the trainer has written, and the code after the loop what the evalers have.
  own().value().fetch();
  // The one before stays, since a script ends with both its best and its last.
  const path folder = membership_.scratch / fmt::format("checkpoint-{}", checkpoints_fetched_++ % 2);
  real_file_system().remove(folder);
  const auto bring = [&](std::vector<checkpoint_file> files) {
    try {
      const auto list = json_as<protocol::file_list>(
          ask({.wants = purpose::checkpoint, .attempt = job.attempt, .checkpoint = {step, std::move(files)}})
              ->receive());
      for (const auto& [name, entry] : list.files) fetch(entry, folder / path{name}.filename());
    } catch (const storage_error& error) {
      throw damaged_file{error.what()};
    }
  };
  bring({{layout::checkpoint_name(step)}});
  checkpoint_use use = use_by(job);
  use.fetch = [&](const std::vector<std::string>& hashes) {
    std::vector<checkpoint_file> parts;
    parts.reserve(hashes.size());
    for (const std::string& hash : hashes) {
      // A part is named by its hash and is verified, so it does not matter whose disk that is.
      const path shared = run_at_home_ / layout::checkpoint_file(job.attempt.trial, layout::part_name(hash));
      if (!membership_.fetches_all && ::access(shared.c_str(), R_OK) == 0) {
        std::filesystem::create_symlink(shared, folder / shared.filename());
      } else {
        parts.push_back({.hash = hash});
      }
    }
    if (!parts.empty()) bring(std::move(parts));
  };
  return open_checkpoint(real_file_system(), folder, step, use);
}

}  // namespace troupe
