#include "runtime/worker/script/script_launch.hpp"

#include <fmt/format.h>

#include "runtime/core/base/text.hpp"
#include "runtime/platform/process/gpus.hpp"

namespace troupe {
namespace {

bool is_main(const job_setup& setup) {
  return setup.attempt.job.trains() && setup.place.rank == 0 && !setup.script.run_id.empty();
}

std::string lasting_id(const job_setup& setup) {
  return fmt::format("{}-{}", setup.script.run_id, setup.attempt.trial);
}

std::optional<std::string> variable(const script_config& script, const std::string& name) {
  if (script.environment.contains(name)) return script.environment.at(name);
  const char* value = std::getenv(name.c_str());
  return value != nullptr ? std::optional<std::string>{value} : std::nullopt;
}

/// None leaves the variable as it is.
std::optional<std::string> visible_gpu(const job_setup& setup) {
  const job_id& job = setup.attempt.job;
  const std::string& device = (job.trains() ? setup.config.train.place : setup.config.scorers.at(job).place).device;
  if (device == "cpu") return "";
  const auto& own = setup.config.script().environment;
  const auto listed = own.find("CUDA_VISIBLE_DEVICES");
  const std::vector<std::string> gpus = gpu_ids(listed == own.end() ? nullptr : &listed->second);
  if (gpus.empty() && device == "auto") return std::nullopt;
  const bool numbered = device.starts_with("cuda:");
  const std::size_t index = numbered ? std::stoul(device.substr(5)) : static_cast<std::size_t>(setup.place.slot);
  if (gpus.empty() || (numbered && index >= gpus.size()))
    throw job_error{failure_kind::misuse,
                    fmt::format("{}.device is {}, and this machine has {}\n  fix: remove the key, or write \"cpu\"",
                                job.trains() ? "train" : job.text(), device, counted(std::ssize(gpus), "GPU"))};
  return gpus[index % gpus.size()];
}

}  // namespace

interpreter_setup interpreter_for(const script_config& script) {
  return {script.python, script.environment, script.preload};
}

std::map<std::string, std::string> job_environment(const job_setup& setup) {
  std::map<std::string, std::string> environment;
  if (const auto gpu = visible_gpu(setup)) environment["CUDA_VISIBLE_DEVICES"] = *gpu;
  if (!is_main(setup)) {
    environment["WANDB_MODE"] = "disabled";
    return environment;
  }
  const script_config& script = setup.config.script();
  environment["WANDB_RUN_ID"] = variable(script, "WANDB_RUN_ID").value_or(lasting_id(setup));
  environment["WANDB_RESUME"] = variable(script, "WANDB_RESUME").value_or("allow");
  return environment;
}

json start_frame(const job_setup& setup, const path& own_folder, bool inspecting) {
  const trial_config& config = setup.config;
  const script_config& script = config.script();
  const job_id& job = setup.attempt.job;
  std::vector<job_id> inline_jobs;
  for (const auto& [scorer, own] : config.scorers)
    if (own.in_trainer) inline_jobs.push_back(scorer);
  return {{"type", "start"},
          {"job", job.text()},
          {"inspecting", inspecting},
          {"trial", setup.attempt.trial},
          {"rank", setup.place.rank},
          {"is_main", is_main(setup)},
          {"id", lasting_id(setup)},
          {"dir", own_folder.string()},
          {"file", script.file},
          {"module", script.module},
          {"args", script.arguments},
          {"directory", script.directory},
          {"seed", config.seed & std::numeric_limits<std::int64_t>::max()},
          {"threads", (job.trains() ? config.train.place : config.scorers.at(job).place).threads},
          {"deterministic", config.train.deterministic},
          {"code_root", setup.script.code_root},
          {"code_copy", setup.script.code_copy},
          {"max_steps", as_json(config.train.max_steps)},
          {"max_epochs", as_json(config.train.max_epochs)},
          {"checkpoint_every", as_json(config.checkpoint.every_steps)},
          {"inline", as_json(inline_jobs)}};
}

}  // namespace troupe
