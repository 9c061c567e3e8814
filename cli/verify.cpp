#include <sys/mman.h>

#include <csignal>

#include "cli/config_source.hpp"
#include "runtime/core/base/descriptor.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/platform/process/installation.hpp"

namespace troupe {

int verify_command(const config_arguments& arguments, int steps) {
  const run_config config = load_config(arguments, std::nullopt);
  if (config.first().engine() != engine_kind::script)
    throw input_error{arguments.file, "`troupe verify` takes a script, and this is another kind of task",
                      "name a script, or a config with kind = \"script\""};
  // The worker takes this process's place, and inherits the config as an open file.
  const descriptor file{::memfd_create("config.toml", 0)};
  const std::string text = to_toml(config.first().resolved);
  const path worker = worker_program(engine_kind::script);
  std::signal(SIGPIPE, SIG_DFL);
  if (file && ::write(file.get(), text.data(), text.size()) == std::ssize(text))
    ::execl(worker.c_str(), worker.c_str(), "verify", ("/proc/self/fd/" + std::to_string(file.get())).c_str(),
            std::to_string(steps).c_str(), nullptr);
  throw std::runtime_error{"cannot start " + worker.string() + ": " + error_text()};
}

}  // namespace troupe
