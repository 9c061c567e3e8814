#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "runtime/platform/network/tls_stream.hpp"

namespace troupe {

/// Accepts connections, and hands each to `serve`, on a thread of its own, once its handshake has succeeded.
class tls_listener {
public:
  using handler = std::function<void(const std::shared_ptr<tls_stream>&)>;

  tls_listener(descriptor socket, tls_context context, handler serve);
  tls_listener(const tls_listener&) = delete;
  tls_listener& operator=(const tls_listener&) = delete;
  /// Cuts every connection, and waits for its thread.
  ~tls_listener();

private:
  struct connection {
    std::shared_ptr<tls_stream> stream;
    bool shaking_hands = true;
  };

  void accept_all();
  void admit(descriptor socket);
  void attend(std::list<connection>::iterator own);

  descriptor socket_;
  tls_context context_;
  handler serve_;
  std::mutex mutex_;
  std::condition_variable emptied_;
  std::list<connection> connections_;
  std::atomic<bool> closing_ = false;
  std::jthread acceptor_{[this] { accept_all(); }};
};

}  // namespace troupe
