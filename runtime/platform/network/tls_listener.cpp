#include "runtime/platform/network/tls_listener.hpp"

#include <sys/socket.h>

namespace troupe {
namespace {

using namespace std::chrono_literals;

/// When it is reached, the oldest gives way. Silent strangers then cannot keep a node out, whose handshake is quick.
constexpr std::ptrdiff_t most_handshakes = 64;
constexpr std::size_t most_connections = 8192;

}  // namespace

tls_listener::tls_listener(descriptor socket, tls_context context, handler serve)
    : socket_{std::move(socket)}, context_{std::move(context)}, serve_{std::move(serve)} {}

tls_listener::~tls_listener() {
  closing_ = true;
  ::shutdown(socket_.get(), SHUT_RDWR);
  acceptor_.join();
  std::unique_lock lock{mutex_};
  for (const connection& each : connections_) each.stream->cut();
  emptied_.wait(lock, [this] { return connections_.empty(); });
}

void tls_listener::accept_all() {
  while (!closing_) {
    try {
      descriptor accepted{::accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC)};
      if (!accepted) throw std::system_error{errno, std::generic_category()};
      admit(std::move(accepted));
    } catch (const std::exception&) {
      // Out of descriptors or threads. Trying again at once would spin.
      if (!closing_) std::this_thread::sleep_for(100ms);
    }
  }
}

void tls_listener::admit(descriptor socket) {
  const auto stream = std::make_shared<tls_stream>(context_, std::move(socket));
  const std::scoped_lock lock{mutex_};
  if (connections_.size() >= most_connections) return;
  if (std::ranges::count(connections_, true, &connection::shaking_hands) >= most_handshakes) {
    connection& oldest = *std::ranges::find(connections_, true, &connection::shaking_hands);
    oldest.shaking_hands = false;
    oldest.stream->cut();
  }
  std::list<connection> added{{stream}};
  std::thread{[this, own = added.begin()] { attend(own); }}.detach();
  connections_.splice(connections_.end(), added);
}

void tls_listener::attend(std::list<connection>::iterator own) {
  std::unique_lock lock{mutex_};  // Also waits until `admit` has listed the connection.
  try {
    lock.unlock();
    own->stream->handshake();
    lock.lock();
    own->shaking_hands = false;
    lock.unlock();
    serve_(own->stream);
  } catch (const std::exception&) {
    // A stranger is not worth a line, and the loss of a node is noticed on its own connection.
    own->stream->cut();
  }
  lock.lock();
  connections_.erase(own);
  emptied_.notify_all();
}

}  // namespace troupe
