#include "runtime/platform/network/tls_stream.hpp"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/connect.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/ssl.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/write.hpp>
#include <fcntl.h>

#include "runtime/core/base/errors.hpp"

namespace troupe {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

constexpr std::uint32_t longest_frame = 4 << 20;

template <class From, class To>
asio::awaitable<void> carry(From& from, To& to) {
  std::vector<char> chunk(16 << 10);
  while (true) {
    const std::size_t got = co_await from.async_read_some(asio::buffer(chunk), asio::use_awaitable);
    co_await asio::async_write(to, asio::buffer(chunk, got), asio::use_awaitable);
  }
}

tcp::endpoint local_end_of(const descriptor& socket) {
  tcp::endpoint end;
  auto length = static_cast<socklen_t>(end.capacity());
  ::getsockname(socket.get(), end.data(), &length);
  return end;
}

std::string text_of(const asio::ip::address& address) {
  const bool mapped = address.is_v6() && address.to_v6().is_v4_mapped();
  return mapped ? asio::ip::make_address_v4(asio::ip::v4_mapped, address.to_v6()).to_string() : address.to_string();
}

}  // namespace

struct tls_context::state {
  asio::ssl::context settings{asio::ssl::context::tlsv13};
};

tls_context::tls_context(const credentials& own, role side) : state_{std::make_shared<state>()} {
  asio::ssl::context& settings = state_->settings;
  try {
    settings.add_certificate_authority(asio::buffer(own.authority));
    settings.use_certificate(asio::buffer(own.certificate), asio::ssl::context::pem);
    settings.use_private_key(asio::buffer(own.key), asio::ssl::context::pem);
  } catch (const boost::system::system_error& error) {
    throw input_error{"the join file", std::string{"its certificates cannot be used: "} + error.what(),
                      "copy it again"};
  }
  settings.set_verify_mode(asio::ssl::verify_peer | asio::ssl::verify_fail_if_no_peer_cert);
  SSL_CTX* native = settings.native_handle();
  // A node's certificate is not valid for a server, so a node cannot pose as the coordinator.
  SSL_CTX_set_purpose(native, side == role::node ? X509_PURPOSE_SSL_SERVER : X509_PURPOSE_SSL_CLIENT);
  SSL_CTX_set_num_tickets(native, 0);
  SSL_CTX_set_session_cache_mode(native, SSL_SESS_CACHE_OFF);
}

struct tls_stream::state {
  explicit state(const tls_context& shared) : context{shared}, stream{events, shared.state_->settings} {}

  /// Starts one operation and waits for it.
  template <class Start>
  std::size_t await(std::optional<duration> limit, Start start) {
    std::optional<error_code> problem;
    std::size_t bytes = 0;
    start([&]<class... Result>(const error_code& code, const Result&... result) {
      problem = code;
      if constexpr ((std::is_integral_v<Result> || ...)) bytes = (result + ...);
    });
    events.restart();
    if (limit) events.run_for(*limit);
    if (limit && !problem) {
      error_code ignored;
      ignored = stream.lowest_layer().close(ignored);
      events.run();
      throw link_error{"it did not answer in time"};
    }
    events.run();
    if (problem == asio::error::eof || problem == asio::ssl::error::stream_truncated)
      throw link_error{"the connection was closed"};
    if (problem.value()) throw link_error{problem->message()};
    return bytes;
  }

  void note_socket() {
    error_code ignored;
    ignored = stream.lowest_layer().set_option(tcp::no_delay{true}, ignored);
    own = text_of(stream.lowest_layer().local_endpoint(ignored).address());
    peer = text_of(stream.lowest_layer().remote_endpoint(ignored).address());
    // Another thread cuts the stream through a descriptor of its own, which stays valid whatever Asio closes.
    cutter = descriptor{::fcntl(stream.lowest_layer().native_handle(), F_DUPFD_CLOEXEC, 0)};
  }

  tls_context context;
  asio::io_context events{1};
  asio::ssl::stream<tcp::socket> stream;
  descriptor cutter;
  std::optional<duration> timeout = handshake_limit;
  std::string own;
  std::string peer;
};

tls_stream::tls_stream(std::unique_ptr<state> parts) : state_{std::move(parts)} {}

tls_stream::tls_stream(const tls_context& context, descriptor socket) : state_{std::make_unique<state>(context)} {
  const tcp protocol = local_end_of(socket).protocol();
  state_->stream.lowest_layer().assign(protocol, socket.release());
  state_->note_socket();
}

tls_stream::~tls_stream() = default;

std::unique_ptr<tls_stream> tls_stream::connect(const tls_context& context, const endpoint& coordinator) {
  auto parts = std::make_unique<state>(context);
  error_code problem;
  const auto candidates =
      tcp::resolver{parts->events}.resolve(coordinator.host, std::to_string(coordinator.port), problem);
  if (problem) throw link_error{problem.message()};
  parts->await(handshake_limit,
               [&](auto done) { asio::async_connect(parts->stream.lowest_layer(), candidates, done); });
  parts->note_socket();
  try {
    parts->await(handshake_limit,
                 [&](auto done) { parts->stream.async_handshake(asio::ssl::stream_base::client, done); });
  } catch (const link_error&) {
    const long verdict = SSL_get_verify_result(parts->stream.native_handle());
    if (verdict == X509_V_OK) throw;
    throw input_error{coordinator.text(),
                      std::string{"what listens here is not the coordinator of this join file's run ("} +
                          X509_verify_cert_error_string(verdict) + ")",
                      "copy join.toml again from the directory of the run that is going on"};
  }
  return std::unique_ptr<tls_stream>{new tls_stream{std::move(parts)}};
}

void tls_stream::handshake() {
  state_->await(handshake_limit,
                [this](auto done) { state_->stream.async_handshake(asio::ssl::stream_base::server, done); });
}

void tls_stream::set_timeout(std::optional<duration> limit) { state_->timeout = limit; }

std::size_t tls_stream::read_some(std::span<char> into) {
  return state_->await(state_->timeout, [&](auto done) {
    state_->stream.async_read_some(asio::buffer(into.data(), into.size()), done);
  });
}

void tls_stream::read(std::span<char> into) {
  while (!into.empty())
    into = into.subspan(state_->await(state_->timeout, [&](auto done) {
      asio::async_read(state_->stream, asio::buffer(into.data(), std::min<std::size_t>(into.size(), chunk_bytes)),
                       done);
    }));
}

void tls_stream::write(std::string_view bytes) {
  while (!bytes.empty())
    bytes.remove_prefix(state_->await(state_->timeout, [&](auto done) {
      asio::async_write(state_->stream, asio::buffer(bytes.substr(0, chunk_bytes)), done);
    }));
}

void tls_stream::send(const json& frame) {
  const std::string text = to_text(frame);
  const auto length = std::bit_cast<std::array<char, 4>>(htonl(static_cast<std::uint32_t>(text.size())));
  write(std::string{length.data(), length.size()} + text);
}

json tls_stream::receive() {
  std::array<char, 4> prefix{};
  read(prefix);
  const std::uint32_t length = ntohl(std::bit_cast<std::uint32_t>(prefix));
  if (length > longest_frame) throw link_error{"it sent a frame of " + std::to_string(length) + " bytes"};
  std::string text(length, '\0');
  read(text);
  const auto shallow = [](int depth, json::parse_event_t, json&) {
    return depth < 8 ? true : throw link_error{"it sent a frame that is too deep"};
  };
  json frame = json::parse(text, shallow, false);
  if (!frame.is_object()) throw link_error{"it sent something that is not a frame"};
  return frame;
}

void tls_stream::pump(descriptor socket) {
  asio::local::stream_protocol::socket local{state_->events, asio::local::stream_protocol{}, socket.release()};
  const auto end_both = [&](const std::exception_ptr& /*why*/) {
    error_code ignored;
    ignored = local.close(ignored);
    cut();
  };
  asio::co_spawn(state_->events, carry(state_->stream, local), end_both);
  asio::co_spawn(state_->events, carry(local, state_->stream), end_both);
  state_->events.restart();
  state_->events.run();
}

void tls_stream::cut() { ::shutdown(state_->cutter.get(), SHUT_RDWR); }

std::string tls_stream::own_address() const { return state_->own; }
std::string tls_stream::peer_address() const { return state_->peer; }

descriptor listen_at(const endpoint& address) {
  try {
    asio::io_context events;
    const auto found = tcp::resolver{events}.resolve(address.host, std::to_string(address.port));
    tcp::acceptor acceptor{events, found.begin()->endpoint()};
    ::fcntl(acceptor.native_handle(), F_SETFD, FD_CLOEXEC);
    return descriptor{acceptor.release()};
  } catch (const boost::system::system_error& error) {
    throw input_error{address.text(), "cannot listen here: " + error.code().message(),
                      "name an address of this machine and a free port; port 0 picks one"};
  }
}

int port_of(const descriptor& socket) { return local_end_of(socket).port(); }

}  // namespace troupe
