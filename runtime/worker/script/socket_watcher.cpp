#include "runtime/worker/script/socket_watcher.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <stdexcept>

namespace troupe {

socket_watcher::socket_watcher(std::vector<int> sockets, std::function<void()> on_readable)
    : sockets_{std::move(sockets)}, poller_{::epoll_create1(EPOLL_CLOEXEC)}, closing_{::eventfd(0, EFD_CLOEXEC)} {
  const auto watch = [this](int socket, std::uint32_t events) {
    epoll_event wanted{.events = events, .data = {.fd = socket}};
    if (::epoll_ctl(poller_.get(), EPOLL_CTL_ADD, socket, &wanted) != 0)
      throw std::runtime_error{"cannot watch a socket: " + error_text()};
  };
  watch(closing_.get(), EPOLLIN);
  for (const int socket : sockets_) watch(socket, EPOLLONESHOT);
  thread_ = std::jthread{[this, on_readable = std::move(on_readable)] {
    while (true) {
      epoll_event ready{};
      if (::epoll_wait(poller_.get(), &ready, 1, -1) != 1) continue;
      if (ready.data.fd == closing_.get()) return;
      on_readable();
    }
  }};
}

socket_watcher::~socket_watcher() { ::eventfd_write(closing_.get(), 1); }

void socket_watcher::arm() const {
  for (const int socket : sockets_) {
    epoll_event wanted{.events = EPOLLIN | EPOLLONESHOT, .data = {.fd = socket}};
    ::epoll_ctl(poller_.get(), EPOLL_CTL_MOD, socket, &wanted);
  }
}

}  // namespace troupe
