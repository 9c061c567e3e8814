#include <sys/mman.h>

#include <csignal>

#include "cli/commands.hpp"
#include "runtime/coordinator/startup/config_source.hpp"
#include "runtime/core/base/descriptor.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/platform/process/installation.hpp"

namespace troupe {

int verify_command(const config_arguments& arguments, int steps) {
  const run_config config = load_config(arguments, std::nullopt);
  // The worker takes this process's place, and inherits the config as an open file.
  const descriptor file{::memfd_create("config.toml", 0)};
  const std::string text = to_toml(config.first().resolved);
  const path worker = worker_program(config.first().engine());
  std::signal(SIGPIPE, SIG_DFL);
  if (file && ::write(file.get(), text.data(), text.size()) == std::ssize(text))
    ::execl(worker.c_str(), worker.c_str(), "verify", ("/proc/self/fd/" + std::to_string(file.get())).c_str(),
            std::to_string(steps).c_str(), nullptr);
  throw std::runtime_error{"cannot start " + worker.string() + ": " + error_text()};
}

}  // namespace troupe
