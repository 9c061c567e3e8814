#include <unistd.h>

#include "cli/commands.hpp"
#include "cli/exit_status.hpp"
#include "runtime/views/dashboard/dashboard_server.hpp"

namespace troupe {

int dashboard_command(const std::string& directory, int port, bool shared) {
  dashboard_server server{port, shared};
  server.serve(directory, false);
  print_result(server.url() + "\n");
  print_line("Ctrl-C ends the dashboard, and leaves the run alone");
  while (true) ::pause();
}

}  // namespace troupe
