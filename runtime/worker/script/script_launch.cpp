#include "runtime/worker/script/script_launch.hpp"

#include <fmt/format.h>

#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/platform/process/gpus.hpp"
#include "runtime/worker/script/replica_environment.hpp"

namespace troupe {
namespace {

bool is_main(const job_setup& setup) {
  return setup.attempt.job.trains() && setup.place.rank == 0 && !setup.script.run_id.empty() && setup.stand_in.empty();
}

std::string lasting_id(const job_setup& setup) {
  return fmt::format("{}-{}", setup.script.run_id, setup.attempt.trial);
}

const std::string& device_of(const job_setup& setup) {
  const job_id& job = setup.attempt.job;
  return (job.trains() ? setup.config.train.place : setup.config.scorers.at(job).place).device;
}

/// Those of all its replicas on this machine, as under `torchrun`. None leaves the variable as it is.
std::optional<std::string> gpus_to_show(const job_setup& setup) {
  const job_id& job = setup.attempt.job;
  const std::string& device = device_of(setup);
  if (device == "cpu") return "";
  const std::vector<std::string> gpus = gpus_for(setup.config.script());
  if (const std::int64_t wanted = setup.config.train.gpus;
      wanted > 1 && (wanted > std::ssize(gpus) || device.starts_with("cuda:")))
    throw job_error{
        failure_kind::misuse,
        fmt::format("train.gpus is {}, and the job may use {} here\n  fix: lower it, and name no single device", wanted,
                    counted(device.starts_with("cuda:") ? 1 : std::ssize(gpus), "GPU"))};
  if (gpus.empty() && device == "auto") return std::nullopt;
  const bool numbered = device.starts_with("cuda:");
  const std::size_t number = numbered ? std::stoul(device.substr(5)) : 0;
  if (number >= gpus.size())
    throw job_error{failure_kind::misuse,
                    fmt::format("{}.device is {}, and this machine has {}\n  fix: remove the key, or write \"cpu\"",
                                job.trains() ? "train" : job.text(), device, counted(std::ssize(gpus), "GPU"))};
  std::vector<std::string> shown;
  for (const replica_seat& seat : seats_here(setup)) {
    shown.push_back(gpus[numbered ? number : static_cast<std::size_t>(seat.slot) % gpus.size()]);
    for (const int slot : seat.more_slots) shown.push_back(gpus[static_cast<std::size_t>(slot) % gpus.size()]);
  }
  check_own_gpus(shown);
  return joined(shown, ",");
}

}  // namespace

script_role role_in_run(const job_setup& setup, bool fresh) {
  const auto& [trial, job, attempt] = setup.attempt;
  script_role role{.own_folder = setup.run_directory / layout::own_files(trial)};
  // What an evaler leaves there is kept, and a trainer clears its own.
  role.scratch = setup.run_directory / layout::scratch(trial) /
                 fmt::format("{}.{}", job, job.trains() ? setup.place.rank : attempt);
  if (!setup.stand_in.empty()) role.rights = file_rights::none;
  if (setup.script.run_id.empty() || !setup.stand_in.empty()) return role;
  role.rights = !job.trains() ? file_rights::once_scoring : fresh ? file_rights::all : file_rights::once_restored;
  if (job.trains()) role.logs = setup.run_directory / layout::logs(trial);
  return role;
}

frames::interpreter interpreter_for(const trial_config& config, const variable_map& early) {
  const script_config& script = config.script();
  frames::interpreter interpreter{script.python, early, script.preload, config.train.distributed};
  interpreter.environment.merge(script.variables());
  return interpreter;
}

std::vector<std::string> gpus_for(const script_config& script) {
  const std::optional<std::string> listed = script.variable("CUDA_VISIBLE_DEVICES");
  std::vector<std::string> ids = gpu_ids(listed ? &*listed : nullptr);
  // Inductor and others take each for a number. Only a MIG instance has none.
  if (!listed && std::ranges::none_of(ids, [](const std::string& id) { return id.starts_with("MIG-"); }))
    for (std::size_t index = 0; index < ids.size(); ++index) ids[index] = std::to_string(index);
  return ids;
}

std::map<std::string, std::string> job_environment(const job_setup& setup, const std::optional<endpoint>& store) {
  std::map<std::string, std::string> environment;
  if (store) environment = replica_environment(setup, *store);
  if (const auto gpus = gpus_to_show(setup)) environment["CUDA_VISIBLE_DEVICES"] = *gpus;
  if (!is_main(setup)) {
    environment["WANDB_MODE"] = "disabled";
    return environment;
  }
  const script_config& script = setup.config.script();
  environment["WANDB_RUN_ID"] = script.variable("WANDB_RUN_ID").value_or(lasting_id(setup));
  environment["WANDB_RESUME"] = script.variable("WANDB_RESUME").value_or("allow");
  return environment;
}

bool starts_alike(const job_setup& one, const job_setup& other) {
  const auto start_of = [](const job_setup& setup) {
    frames::start frame = start_frame(setup, {.own_folder = setup.run_directory}, std::nullopt);
    // These take effect only from the loop on.
    frame.code_root = frame.code_copy = {};
    frame.fork_step.reset();
    return std::tuple{as_json(frame), job_environment(setup, std::nullopt), interpreter_for(setup.config, {})};
  };
  return start_of(one) == start_of(other);
}

frames::start start_frame(const job_setup& setup, const script_role& role, const std::optional<endpoint>& store) {
  const trial_config& config = setup.config;
  const script_config& script = config.script();
  const job_id& job = setup.attempt.job;
  return {.job = job,
          .inspecting = role.inspecting,
          .trial = setup.attempt.trial,
          .rank = setup.place.rank,
          .replicas = std::max(1, static_cast<int>(setup.crew.size())),
          .store = store,
          .is_main = is_main(setup),
          .id = lasting_id(setup),
          .dir = role.own_folder,
          .rights = role.rights,
          .scratch = role.scratch,
          .logs = role.logs,
          .mirror = setup.script.mirror,
          .false_flags = script.false_flags,
          .swept_flags = setup.script.swept_flags,
          .file = script.file,
          .module = script.module,
          .args = script.arguments,
          .directory = script.directory,
          .seed = config.seed & std::numeric_limits<std::int64_t>::max(),
          .threads = (job.trains() ? config.train.place : config.scorers.at(job).place).threads,
          .deterministic = config.train.deterministic,
          .strict_kernels = setup.strict_kernels,
          .hang_timeout_secs = config.recovery.hang_timeout_secs,
          .has_siblings = setup.script.has_siblings,
          .has_store = config.resolved.contains("store"),
          .validates_beside = script.validate_beside,
          .code_root = setup.script.code_root,
          .code_copy = setup.script.code_copy,
          .fork_step = setup.script.fork_step,
          .max_steps = config.train.max_steps,
          .max_epochs = config.train.max_epochs,
          .checkpoint_every = config.checkpoint.every_steps};
}

}  // namespace troupe
