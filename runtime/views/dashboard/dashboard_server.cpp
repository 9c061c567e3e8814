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

#include <charconv>
#include <future>
#include <list>
#include <thread>

#include "page_html.hpp"
#include "page_script.hpp"
#include "page_style.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/core/storage/run_lock.hpp"
#include "runtime/views/dashboard/page_data.hpp"
#include "uplot_script.hpp"
#include "uplot_style.hpp"

namespace troupe {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using namespace std::chrono_literals;

constexpr int most_connections = 64;
constexpr auto client_patience = 10s;
/// The run may be on another machine's disk, where no notice of a change comes. So while a page is open, and only
/// then, the journal's length is looked at this often.
constexpr auto push_interval = 500ms;
constexpr int pushes_between_pings = 30;

struct asset {
  std::string_view target;
  std::string_view type;
  std::string_view body;
};

/// All that is served, besides /events. Nothing in a request is ever used as a path.
constexpr std::array assets{asset{"/", "text/html", page_html}, asset{"/page.js", "text/javascript", page_script},
                            asset{"/page.css", "text/css", page_style},
                            asset{"/uplot.js", "text/javascript", uplot_script},
                            asset{"/uplot.css", "text/css", uplot_style}};

using http_response = http::response<http::string_body>;

/// Without a length, so more may follow its body until the connection closes.
http_response open_response(http::status status, std::string_view type, std::string_view body) {
  constexpr unsigned http_1_1 = 11;
  http_response reply{status, http_1_1, body};
  reply.keep_alive(false);
  reply.set(http::field::content_type, fmt::format("{}; charset=utf-8", type));
  reply.set(http::field::cache_control, "no-store");
  reply.set("X-Content-Type-Options", "nosniff");
  reply.set("Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'none'");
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

std::optional<trial_id> trial_in(std::string_view query) {
  constexpr std::string_view key = "?trial=";
  trial_id trial = 0;
  if (!query.starts_with(key) || std::from_chars(query.begin() + key.size(), query.end(), trial).ec != std::errc{})
    return {};
  return trial;
}

}  // namespace

class dashboard_server::state {
public:
  explicit state(int port)
      : acceptor_{context_, {asio::ip::address_v4::loopback(), static_cast<std::uint16_t>(port)}} {}
  state(const state&) = delete;
  state& operator=(const state&) = delete;

  ~state() {
    if (!thread_.joinable()) return;
    asio::post(context_, [this] {
      closing_ = true;
      acceptor_.close();
      for (asio::steady_timer& timer : timers_) timer.cancel();
    });
    done_.get_future().wait_for(1s);
    context_.stop();
  }

  void serve(const path& directory, bool in_the_run) {
    history_ = {.overview = run_overview::before_events(directory)};
    in_the_run_ = in_the_run;
    asio::co_spawn(context_, accept_all(), asio::detached);
    thread_ = std::jthread{[this] {
      context_.run();
      done_.set_value();
    }};
  }

  int port() const { return acceptor_.local_endpoint().port(); }

private:
  asio::awaitable<void> accept_all() {
    while (!closing_) {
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
    const std::string_view target = parser.get().target();
    const std::string_view route = target.substr(0, target.find('?'));
    const auto* found = std::ranges::find(assets, route, &asset::target);
    http_response reply = response(http::status::not_found, "text/plain", "There is only the one page, at /\n");
    if (!names_loopback(parser.get()[http::field::host])) {
      reply = response(http::status::forbidden, "text/plain", "Use localhost or 127.0.0.1\n");
    } else if (parser.get().method() != http::verb::get) {
      reply = response(http::status::method_not_allowed, "text/plain", "The dashboard is read-only\n");
    } else if (found != assets.end()) {
      reply = response(http::status::ok, found->type, found->body);
    } else if (route == "/events") {
      co_return co_await push_updates(stream, trial_in(target.substr(route.size())));
    }
    co_await send(stream, std::move(reply));
  }

  asio::awaitable<void> push_updates(boost::beast::tcp_stream& stream, std::optional<trial_id> trial) {
    co_await send(stream, open_response(http::status::ok, "text/event-stream", "retry: 1000\n\n"));
    std::int64_t sent_version = -1;
    for (int quiet = 1;; ++quiet) {
      const bool is_last = closing_;
      catch_up();
      std::string message;
      if (sent_version != version_) {
        sent_version = version_;
        json page = page_data(history_, trial);
        page["problem"] = problem_;
        message = "data: " + to_text(page) + "\n\n";
      } else if (quiet % pushes_between_pings == 0) {
        message = ":\n\n";  // A page that has been closed is noticed only by writing to it.
      }
      if (!message.empty()) co_await send_more(stream, std::move(message));
      if (is_last) co_return;
      co_await pause();
    }
  }

  void catch_up() {
    const path directory = history_.overview.directory;
    // Closing any descriptor of the lock file would release this process's own lock.
    const bool live = in_the_run_ || run_lock::holder(directory).has_value();
    const auto before = std::tuple{end_.bytes, history_.overview.live, problem_};
    try {
      if (!problem_.empty()) start_over(directory);
      end_ = read_journal(
          real_file_system(), directory / layout::journal, [this](const event& fact) { history_.apply(fact); }, end_);
      problem_.clear();
    } catch (const std::exception& error) {
      problem_ = error.what();
    }
    history_.overview.live = live;
    if (before != std::tuple{end_.bytes, live, problem_}) ++version_;
  }

  void start_over(const path& directory) {
    end_ = {};
    history_ = {.overview = run_overview::before_events(directory)};
  }

  run_history history_;
  journal_end end_;
  std::string problem_;
  std::int64_t version_ = 0;
  bool in_the_run_ = false;
  bool closing_ = false;
  int connections_ = 0;
  asio::io_context context_{1};
  tcp::acceptor acceptor_;
  std::list<asio::steady_timer> timers_;
  std::promise<void> done_;
  std::jthread thread_;
};

dashboard_server::dashboard_server(int port) {
  try {
    state_ = std::make_unique<state>(port);
  } catch (const boost::system::system_error& error) {
    throw input_error{"port " + std::to_string(port), "cannot serve the dashboard: " + error.code().message(),
                      "choose another port; 0 picks a free one"};
  }
}

dashboard_server::~dashboard_server() = default;

void dashboard_server::serve(const path& run_directory, bool in_the_run) { state_->serve(run_directory, in_the_run); }

std::string dashboard_server::url() const { return fmt::format("http://127.0.0.1:{}/", state_->port()); }

}  // namespace troupe
