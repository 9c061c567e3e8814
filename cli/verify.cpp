#include "cli/commands.hpp"
#include "cli/to_worker.hpp"
#include "runtime/coordinator/startup/config_source.hpp"

namespace troupe {

int verify_command(const config_arguments& arguments, int steps) {
  const run_config config = load_config(arguments, std::nullopt);
  become_worker(config.first().engine(), "verify", to_toml(config.first().resolved), std::to_string(steps).c_str());
}

}  // namespace troupe
