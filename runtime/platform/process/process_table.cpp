#include "runtime/platform/process/process_table.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/wait.h>

#include <cstring>
#include <future>
#include <map>
#include <thread>

#include "runtime/core/base/errors.hpp"
#include "runtime/platform/process/descendants.hpp"
#include "runtime/platform/process/memory_advice.hpp"

namespace troupe {
namespace {

namespace asio = boost::asio;
using namespace std::chrono_literals;

process_end describe(const siginfo_t& status, bool is_worker) {
  if (status.si_code != CLD_EXITED) return {false, killed_by(status.si_status)};
  const bool success = status.si_status == 0;
  return {success, fmt::format("exited with status {}{}", status.si_status,
                               is_worker && !success ? memory_advice_for_death(0) : "")};
}

}  // namespace

class process_table::state {
public:
  explicit state(std::function<void(int)> on_stop_signal) : on_stop_signal_{std::move(on_stop_signal)} {
    // nohup asks for SIGHUP to be ignored, and that has to hold.
    struct sigaction hangup{};
    if (::sigaction(SIGHUP, nullptr, &hangup) == 0 && hangup.sa_handler != SIG_IGN) watch(SIGHUP);
    for (const int number : {SIGCHLD, SIGINT, SIGTERM}) watch(number);
    await_signal();
    // A worker asks to die with the thread that started it, so all are started from this one.
    thread_ = std::jthread{[this] { context_.run(); }};
  }
  state(const state&) = delete;
  state& operator=(const state&) = delete;
  ~state() { context_.stop(); }

  ticket start(process_spec spec, std::function<void(process_end)> on_end) {
    const ticket number = ++last_ticket_;
    asio::post(context_,
               [this, number, spec = std::move(spec), on_end = std::move(on_end)] { start_now(number, spec, on_end); });
    return number;
  }

  void kill(ticket number) {
    asio::post(context_, [this, number] {
      if (const auto found = children_.find(number); found != children_.end()) end(found->second);
    });
  }

  void kill_and_wait(bool workers_only) {
    if (context_.get_executor().running_in_this_thread()) return kill_now(workers_only);
    std::packaged_task<void()> task{[this, workers_only] { kill_now(workers_only); }};
    const std::future<void> done = task.get_future();
    asio::post(context_, [&task] { task(); });
    done.wait();
  }

private:
  struct child {
    pid_t pid = 0;
    bool is_worker = false;
    std::function<void(process_end)> on_end;
    std::unique_ptr<asio::steady_timer> timer;
    bool timed_out = false;
  };

  void watch(int number) { signals_.add(number, asio::signal_set::flags::restart); }

  void await_signal() {
    signals_.async_wait([this](const boost::system::error_code& problem, int number) {
      if (problem) return;
      if (number == SIGCHLD) {
        reap();
      } else {
        on_stop_signal_(number);
      }
      await_signal();
    });
  }

  void start_now(ticket number, const process_spec& spec, const std::function<void(process_end)>& on_end) {
    if (spec.is_worker ? workers_closed_ : all_closed_) return;
    child started{.is_worker = spec.is_worker, .on_end = on_end};
    if (const int problem = spawn_process(spec, started.pid); problem != 0)
      return on_end({false, fmt::format("could not be started: {}: {}", spec.command.front(), error_text(problem))});
    if (spec.timeout) {
      started.timer = std::make_unique<asio::steady_timer>(context_, *spec.timeout);
      started.timer->async_wait([this, number](const boost::system::error_code& /*cancelled*/) {
        if (const auto late = children_.find(number); late != children_.end()) late->second.timed_out = true;
        kill(number);
      });
    }
    children_.emplace(number, std::move(started));
  }

  /// A worker's keeper has to outlive the worker, to end what that has started.
  static void end(const child& running) {
    if (!running.is_worker) {
      ::kill(-running.pid, SIGKILL);
      return;
    }
    ::kill(running.pid, end_worker_signal);
    ::kill(running.pid, SIGCONT);
  }

  static std::optional<process_end> try_reap(const child& running) {
    siginfo_t status{};
    if (::waitid(P_PID, static_cast<id_t>(running.pid), &status, WEXITED | WNOHANG | WNOWAIT) != 0 ||
        status.si_pid == 0)
      return {};
    // While the leader is unreaped, its group's number cannot belong to anyone else.
    if (running.is_worker) ::kill(-running.pid, SIGKILL);
    ::waitpid(running.pid, nullptr, 0);
    return running.timed_out ? process_end{false, "ran out of time and was killed"}
                             : describe(status, running.is_worker);
  }

  void reap() {
    std::erase_if(children_, [](const auto& entry) {
      const std::optional<process_end> end = try_reap(entry.second);
      if (end) entry.second.on_end(*end);
      return end.has_value();
    });
  }

  void kill_now(bool workers_only) {
    workers_closed_ = true;
    all_closed_ = all_closed_ || !workers_only;
    const auto doomed = [&](const auto& entry) { return entry.second.is_worker || !workers_only; };
    for (const auto& entry : children_)
      if (doomed(entry)) end(entry.second);
    // A process that is stuck in the kernel must not keep the command from ending.
    const instant deadline = std::chrono::steady_clock::now() + 10s;
    while (std::ranges::any_of(children_, doomed) && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(1ms);
      std::erase_if(children_, [&](const auto& entry) { return doomed(entry) && try_reap(entry.second); });
    }
  }

  std::function<void(int)> on_stop_signal_;
  asio::io_context context_;
  asio::signal_set signals_{context_};
  std::map<ticket, child> children_;
  std::atomic<ticket> last_ticket_ = 0;
  bool workers_closed_ = false;
  bool all_closed_ = false;
  std::jthread thread_;
};

process_table::process_table(std::function<void(int)> on_stop_signal)
    : state_{std::make_unique<state>(std::move(on_stop_signal))} {}

process_table::~process_table() { kill_and_wait(false); }

process_table::ticket process_table::start(process_spec spec, std::function<void(process_end)> on_end) {
  return state_->start(std::move(spec), std::move(on_end));
}

void process_table::kill(ticket child) { state_->kill(child); }

void process_table::kill_and_wait(bool workers_only) { state_->kill_and_wait(workers_only); }

}  // namespace troupe
