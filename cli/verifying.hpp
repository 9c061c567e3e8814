// The subcommand of each worker that `troupe verify` becomes.
#pragma once

#include <CLI/CLI.hpp>
#include <fcntl.h>

#include "cli/exit_status.hpp"
#include "runtime/core/base/descriptor.hpp"
#include "runtime/core/config/run_length.hpp"
#include "runtime/worker/loops/verification.hpp"

namespace troupe {

struct verify_arguments {
  std::string config_file;
  step_number steps = 0;
};

inline CLI::App* add_verify_command(CLI::App& app, verify_arguments& arguments) {
  CLI::App* command = app.add_subcommand("verify", "Check that the task of a resolved config is exact");
  command->add_option("CONFIG", arguments.config_file)->required();
  command->add_option("STEPS", arguments.steps)->required();
  return command;
}

/// What the task prints is shown once, as it is inspected, and not again each time that it is made.
class hidden_output {
public:
  hidden_output() {
    const descriptor nowhere{::open("/dev/null", O_WRONLY | O_CLOEXEC)};
    ::dup2(nowhere.get(), STDOUT_FILENO);
    ::dup2(nowhere.get(), STDERR_FILENO);
  }
  hidden_output(const hidden_output&) = delete;
  hidden_output& operator=(const hidden_output&) = delete;
  ~hidden_output() {
    ::dup2(results_.get(), STDOUT_FILENO);
    ::dup2(errors_.get(), STDERR_FILENO);
  }

private:
  descriptor results_{::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)};
  descriptor errors_{::fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)};
};

inline trial_config config_to_verify(const config_document& document, const task_inspected& found) {
  trial_config config =
      found.script ? parse_trial_config(document, {.declared = found.script}) : parse_trial_config(document);
  if (auto* torch = std::get_if<torch_config>(&config.engine_config)) {
    torch->optimizer.schedule.settle(run_length{config, found.data}.last_step());
    config.train.replicas = 1;
  }
  return config;
}

inline int verify_in_worker(const engine_supply& engines, const verify_arguments& arguments,
                            const leak_finder& find_leaks) {
  config_document document =
      config_document::parse(read_whole(real_file_system(), arguments.config_file), "config.toml");
  task_inspected found;
  try {
    found = engines(0).inspect(parse_trial_config(document), {});
    if (found.devices_wanted) {
      document.set({"task", "devices"}, *found.devices_wanted, document.origin({"task"}));
      found = engines(0).inspect(parse_trial_config(document), {});
    }
  } catch (const std::runtime_error& error) {
    throw input_error{error.what()};
  }
  if (found.script && found.script->is_only_watched())
    throw input_error{"troupe verify", "this script cannot be resumed, since " + found.script->why_only_watched,
                      "write its loop as `for step, batch in troupe.steps(loader, state={...}):`"};
  const verification result = [&] {
    const hidden_output quiet;
    const auto replicas = static_cast<int>(found.script ? found.script->replicas : 1);
    return verify(engines, config_to_verify(document, found), found.data, replicas, arguments.steps, find_leaks);
  }();
  print_result(result.report);
  return result.exact ? exit_done : exit_failed;
}

}  // namespace troupe
