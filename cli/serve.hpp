// What every worker program does, whatever its engine.
#pragma once

#include <CLI/CLI.hpp>

#include "runtime/core/base/executor.hpp"
#include "runtime/worker/loops/remote_files.hpp"

namespace troupe {

struct serve_arguments {
  worker_id worker = 0;
  int parent_pid = 0;
  node_membership membership;
};

CLI::App* add_serve_command(CLI::App& app, serve_arguments& arguments);

/// Does jobs until the coordinator kills this process. `make_engine` may post first tasks to the compute thread, and
/// gets the lifeline of this worker's keeper.
[[noreturn]] void serve(
    const serve_arguments& arguments,
    const std::function<std::unique_ptr<engine>(executor& compute, descriptor lifeline)>& make_engine);

}  // namespace troupe
