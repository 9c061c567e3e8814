#pragma once

#include <functional>
#include <thread>
#include <vector>

#include "runtime/core/base/descriptor.hpp"

namespace troupe {

/// Calls `on_readable` from a thread of its own, once for each `arm`, so that the job's thread need not block on a
/// socket.
class socket_watcher {
public:
  socket_watcher(std::vector<int> sockets, std::function<void()> on_readable);
  socket_watcher(const socket_watcher&) = delete;
  socket_watcher& operator=(const socket_watcher&) = delete;
  ~socket_watcher();

  void arm() const;

private:
  std::vector<int> sockets_;
  descriptor poller_;
  descriptor closing_;
  std::jthread thread_;
};

}  // namespace troupe
