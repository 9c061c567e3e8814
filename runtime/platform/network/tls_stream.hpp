// Mutual TLS 1.3 over Boost.Asio. Each stream belongs to one thread, on which every call blocks up to a deadline.
#pragma once

#include "messages/json.hpp"
#include "runtime/core/base/clock.hpp"
#include "runtime/core/base/descriptor.hpp"
#include "runtime/platform/network/credentials.hpp"
#include "runtime/platform/network/endpoint.hpp"

namespace troupe {

class tls_context {
public:
  enum class role { coordinator, node };

  /// Trusts the run's authority and nothing else. Throws `input_error`.
  tls_context(const credentials& own, role side);

private:
  friend class tls_stream;
  struct state;
  std::shared_ptr<state> state_;
};

/// Failures are `link_error`s.
class tls_stream {
public:
  static constexpr std::chrono::seconds handshake_limit{5};

  /// Throws `input_error` if what answers is not this run's coordinator.
  static std::unique_ptr<tls_stream> connect(const tls_context& context, const endpoint& coordinator);

  /// For a connection that was accepted. Nothing may be read before `handshake`.
  tls_stream(const tls_context& context, descriptor socket);
  tls_stream(const tls_stream&) = delete;
  tls_stream& operator=(const tls_stream&) = delete;
  ~tls_stream();

  void handshake();

  /// How long a later call may go without progress. None: until the stream is cut.
  void set_timeout(std::optional<duration> limit);

  std::size_t read_some(std::span<char> into);
  void read(std::span<char> into);
  void write(std::string_view bytes);

  /// One JSON value behind its length.
  void send(const json& frame);
  json receive();

  /// Carries bytes both ways between this stream and `socket` until either ends.
  void pump(descriptor socket);

  /// Makes every call fail, now and later. This alone may be called from another thread.
  void cut();

  std::string own_address() const;
  std::string peer_address() const;

private:
  struct state;
  explicit tls_stream(std::unique_ptr<state> parts);
  std::unique_ptr<state> state_;
};

/// A listening socket. Throws `input_error` if the address cannot be had.
descriptor listen_at(const endpoint& address);
int port_of(const descriptor& socket);

}  // namespace troupe
