#include "runtime/worker/loops/remote_files.hpp"

#include "runtime/core/base/errors.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

using protocol::purpose;

/// The config's own names for the files that this job reads.
std::vector<std::string*> data_of(job_setup& setup) {
  trial_config& config = setup.config;
  std::set<std::string> sources;
  std::vector<std::string*> files;
  if (setup.attempt.job == trainer_job) {
    for (const auto& [name, weight] : config.train.data) sources.insert(source_of(config.data, name));
    files.push_back(&config.task.init_from);
  } else {
    sources.insert(source_of(config.data, config.scorers.at(setup.attempt.job).data));
  }
  for (const std::string& name : sources) {
    data_config& set = config.data.at(name);
    files.insert(files.end(), {&set.inputs, &set.targets, &set.file});
  }
  return files;
}

std::vector<std::string*> code_of(trial_config& config) {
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

std::unique_ptr<tls_stream> remote_files::ask(purpose wants, step_number step, const std::string& hash) const {
  return coordinator_.open({.wants = wants,
                            .session = membership_.session,
                            .worker = worker_,
                            .attempt = attempt_,
                            .step = step,
                            .hash = hash});
}

void remote_files::fetch(const protocol::file_entry& entry, const path& name) {
  try {
    cache_.link(entry, name,
                [&](writable_file& into) { receive_file(*ask(purpose::get, 0, entry.hash), entry, into); });
  } catch (const storage_error& error) {
    // This node's disk is no reason to end the whole run, nor to think the checkpoint damaged.
    throw std::runtime_error{with_bytes_needed(error, entry.bytes)};
  }
}

/// Files keep their places relative to each other, so imports and paths beside a file work. None can leave the scratch.
path remote_files::mirror_of(const std::string& name) const {
  return membership_.scratch / "files" / (path{"/"} / name).lexically_normal().relative_path();
}

void remote_files::settle_in(job_setup& setup) {
  attempt_ = setup.attempt;
  setup.run_directory = membership_.cache / "run";  // Only the task's callbacks write here.
  const auto manifest = json_as<protocol::file_list>(ask(purpose::manifest)->receive());
  real_file_system().remove(mirror_of(""));
  for (const std::string& name : manifest.for_every_job) fetch(manifest.files.at(name), mirror_of(name));
  for (std::string* name : data_of(setup)) {
    if (name->empty()) continue;
    for (const auto& [published, entry] : manifest.files)
      if (published == *name || published.starts_with(*name + "/")) fetch(entry, mirror_of(published));
    *name = mirror_of(*name);
  }
  for (std::string* name : code_of(setup.config))
    if (!name->empty()) *name = mirror_of(*name);
}

std::unique_ptr<writable_file> remote_files::open_for_writing(const path& file, std::int64_t /*keep_bytes*/) {
  return std::make_unique<upload>(ask(purpose::put, layout::step_in(file.filename()).value()));
}

std::unique_ptr<readable_file> remote_files::open_for_reading(const path& file) {
  const path name = membership_.scratch / "checkpoint";
  fetch(json_as<protocol::file_entry>(ask(purpose::checkpoint, layout::step_in(file.filename()).value())->receive()),
        name);
  return real_file_system().open_for_reading(name);
}

}  // namespace troupe
