// The frames by which a worker gets a job's process: see docs/development/script-protocol.md.
#pragma once

#include "runtime/platform/process/frame_socket.hpp"

namespace troupe::frames {

/// From a worker to `fork_servers`: what a Python is started with, and so cannot change afterwards.
struct interpreter {
  std::string python;  // Empty: the one that troupe was installed into.
  std::map<std::string, std::string> environment;
  std::vector<std::string> preload;
  bool has_replicas = false;  // Its jobs get the variables of `torchrun`, so it shares no import that reads those.

  bool operator==(const interpreter&) const = default;
};

/// The answer. What the worker sends next goes to that process.
struct server {
  int pid = 0;
};

/// From a server that has made its imports.
struct started {};

/// In place of `started`, and passed on to the workers that wait.
struct unusable {
  std::string text;
  bool was_killed = false;  // So another may do better.
};

/// To a server, with a worker's connection.
struct serve {};

/// From the worker, with the job's descriptors.
struct fork {
  std::map<std::string, std::string> env;
};

struct forked {
  int pid = 0;
  int keeper = 0;
};

/// The job has ended, and so has all that it started.
struct exited {
  int code = 0;  // Negative for a signal.
};

}  // namespace troupe::frames
