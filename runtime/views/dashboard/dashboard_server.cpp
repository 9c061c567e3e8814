#include "runtime/views/dashboard/dashboard_server.hpp"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <fmt/format.h>
#include <unistd.h>

#include <future>
#include <list>
#include <thread>

#include "runtime/core/base/checksum.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/platform/network/credentials.hpp"
#include "runtime/views/dashboard/page_files.hpp"
#include "runtime/views/dashboard/page_source.hpp"
#include "runtime/views/dashboard/peer_user.hpp"

namespace troupe {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using namespace std::chrono_literals;

constexpr int most_connections = 64;
constexpr auto client_patience = 10s;
/// The run may be on another machine's disk, where no notice of a change comes. So while someone is watching, and only
/// then, the journal's length is looked at this often. The page asks as often, with a short request each time: a
/// browser has six connections for all its tabs, and streams would use them up.
constexpr auto push_interval = 500ms;
constexpr int pushes_between_pings = 30;
/// A page that has not asked for this long has been closed. A server that is ending waits for the others to ask again.
constexpr auto page_patience = 4s;

using http_response = http::response<http::string_body>;

/// Without a length, so more may follow its body until the connection closes.
http_response open_response(http::status status, std::string_view type, std::string_view body) {
  constexpr unsigned http_1_1 = 11;
  http_response reply{status, http_1_1, body};
  reply.keep_alive(false);
  reply.set(http::field::content_type, fmt::format("{}; charset=utf-8", type));
  reply.set(http::field::cache_control, "no-store");
  reply.set("X-Content-Type-Options", "nosniff");
  reply.set("Content-Security-Policy", "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'");
  return reply;
}

http_response response(http::status status, std::string_view type, std::string_view body) {
  http_response reply = open_response(status, type, body);
  reply.prepare_payload();
  return reply;
}

/// Another site can point a name of its own at 127.0.0.1, but cannot hide that name. Any port will do, for tunnels.
bool names_loopback(std::string_view host) {
  const std::string name = lowercase(host.substr(0, host.find(':', host.starts_with('[') ? host.find(']') : 0)));
  return name == "localhost" || name == "127.0.0.1" || name == "[::1]";
}

}  // namespace

class dashboard_server::state {
public:
  state(int port, bool shared)
      : shared_folder_{shared ? "/" + random_token() : ""},
        acceptor_{context_, {asio::ip::address_v4::loopback(), static_cast<std::uint16_t>(port)}} {}
  state(const state&) = delete;
  state& operator=(const state&) = delete;

  ~state() {
    if (!thread_.joinable()) return;
    asio::post(context_, [this] {
      closing_ = true;
      for (asio::steady_timer& timer : timers_) timer.cancel();
      close_if_all_told();
    });
    done_.get_future().wait_for(page_patience);
    context_.stop();
  }

  void serve(const path& directory, bool in_the_run) {
    source_.emplace(directory, in_the_run);
    asio::co_spawn(context_, accept_all(), asio::detached);
    thread_ = std::jthread{[this] {
      context_.run();
      done_.set_value();
    }};
  }

  std::string url() const {
    return fmt::format("http://127.0.0.1:{}{}/", acceptor_.local_endpoint().port(), shared_folder_);
  }

private:
  asio::awaitable<void> accept_all() {
    while (acceptor_.is_open()) {
      boost::system::error_code problem;
      tcp::socket socket = co_await acceptor_.async_accept(asio::redirect_error(asio::use_awaitable, problem));
      if (problem) co_await pause();
      if (problem || connections_ == most_connections) continue;
      ++connections_;
      asio::co_spawn(context_, answer(boost::beast::tcp_stream{std::move(socket)}),
                     [this](const std::exception_ptr& /*gone*/) { --connections_; });
    }
  }

  asio::awaitable<void> pause() {
    if (closing_) co_return;
    const auto timer = timers_.emplace(timers_.end(), context_, push_interval);
    boost::system::error_code cancelled;
    co_await timer->async_wait(asio::redirect_error(asio::use_awaitable, cancelled));
    timers_.erase(timer);
  }

  static asio::awaitable<void> send(boost::beast::tcp_stream& stream, http_response reply) {
    stream.expires_after(client_patience);
    co_await http::async_write(stream, reply, asio::use_awaitable);
  }

  static asio::awaitable<void> send_more(boost::beast::tcp_stream& stream, std::string text) {
    stream.expires_after(client_patience);
    co_await asio::async_write(stream, asio::buffer(text), asio::use_awaitable);
  }

  asio::awaitable<void> answer(boost::beast::tcp_stream stream) {
    boost::beast::flat_buffer buffer;
    http::request_parser<http::empty_body> parser;
    parser.header_limit(64 << 10);  // Other programs on localhost leave cookies.
    stream.expires_after(client_patience);
    co_await http::async_read_header(stream, buffer, parser, asio::use_awaitable);
    std::string_view target = parser.get().target();
    // By their hashes, so that the time that it takes tells nothing of the token.
    const bool has_token =
        !shared_folder_.empty() && hash_of(target.substr(0, shared_folder_.size())) == hash_of(shared_folder_);
    if (has_token) target.remove_prefix(shared_folder_.size());
    const std::string_view route = target.substr(0, target.find('?'));
    const std::string_view query = target.substr(std::min(route.size() + 1, target.size()));
    http_response reply = response(http::status::not_found, "text/plain", "There is only the one page, at /\n");
    if (!names_loopback(parser.get()[http::field::host])) {
      reply = response(http::status::forbidden, "text/plain", "Use localhost or 127.0.0.1\n");
    } else if (!has_token && peer_user(stream.socket().native_handle()) != ::geteuid()) {
      reply = response(
          http::status::forbidden, "text/plain",
          "This dashboard answers only the user who started it. With --share, it prints an address for others.\n");
    } else if (parser.get().method() != http::verb::get) {
      reply = response(http::status::method_not_allowed, "text/plain", "The dashboard is read-only\n");
    } else if (const std::optional<page_file> file = page_file_at(route)) {
      reply = response(http::status::ok, file->type, file->body);
    } else if (route == "/state") {
      reply = current_state(page_view::parse(query));
    } else if (route == "/media") {
      if (const std::optional<media_file> media = source_->media(page_view::parse(query)))
        reply = response(http::status::ok, media->type, media->bytes);
    } else if (route == "/events") {
      co_return co_await push_updates(stream, page_view::parse(query));
    }
    co_await send(stream, std::move(reply));
  }

  void forget_closed_pages() {
    const instant now = std::chrono::steady_clock::now();
    std::erase_if(open_pages_, [&](const auto& page) { return now - page.second > page_patience; });
  }

  void close_if_all_told() {
    forget_closed_pages();
    if (open_pages_.empty()) acceptor_.close();
  }

  void note_asked(std::optional<std::int64_t> page) {
    if (!page) return;
    open_pages_.erase(*page);
    if (closing_) return close_if_all_told();
    forget_closed_pages();
    if (open_pages_.size() < most_connections) open_pages_[*page] = std::chrono::steady_clock::now();
  }

  http_response current_state(const page_view& view) {
    try {
      const std::optional<json> page = source_->answer(view);
      note_asked(view.page);
      return page ? response(http::status::ok, "application/json", to_text(*page))
                  : response(http::status::no_content, "text/plain", "");
    } catch (const std::exception& error) {
      return response(http::status::internal_server_error, "text/plain", error.what());
    }
  }

  asio::awaitable<void> push_updates(boost::beast::tcp_stream& stream, page_view view) {
    co_await send(stream, open_response(http::status::ok, "text/event-stream", "retry: 1000\n\n"));
    for (int quiet = 1;; ++quiet) {
      const bool is_last = closing_;
      std::string message;
      if (const std::optional<json> page = source_->answer(view)) {
        view.seen = page->at("version");
        message = "data: " + to_text(*page) + "\n\n";
      } else if (quiet % pushes_between_pings == 0) {
        message = ":\n\n";  // A reader that has gone is noticed only by writing to it.
      }
      if (!message.empty()) co_await send_more(stream, std::move(message));
      if (is_last) co_return;
      co_await pause();
    }
  }

  std::string shared_folder_;  // The page's own addresses are relative, so they all get the token. A cookie would go to
                               // other ports too.
  std::optional<page_source> source_;
  std::map<std::int64_t, instant> open_pages_;  // When each last asked.
  bool closing_ = false;
  int connections_ = 0;
  asio::io_context context_{1};
  tcp::acceptor acceptor_;
  std::list<asio::steady_timer> timers_;
  std::promise<void> done_;
  std::jthread thread_;
};

dashboard_server::dashboard_server(int port, bool shared) {
  try {
    state_ = std::make_unique<state>(port, shared);
  } catch (const boost::system::system_error& error) {
    throw input_error{"port " + std::to_string(port), "cannot serve the dashboard: " + error.code().message(),
                      "choose another port; 0 picks a free one"};
  }
}

dashboard_server::~dashboard_server() = default;

void dashboard_server::serve(const path& directory, bool in_the_run) { state_->serve(directory, in_the_run); }

std::string dashboard_server::url() const { return state_->url(); }

}  // namespace troupe
