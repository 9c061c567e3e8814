#include "runtime/platform/process/fork_servers.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/fail_fast.hpp"
#include "runtime/platform/process/descendants.hpp"
#include "runtime/platform/process/installation.hpp"
#include "runtime/platform/process/spinning.hpp"
#include "runtime/platform/process/worker_process.hpp"

namespace troupe {
namespace {

constexpr const char* python_fix = "\n  fix: set task.python to a Python, 3.10 or later, that has PyTorch";
/// Each holds PyTorch in memory, and a sweep may give every trial other variables.
constexpr int most_servers = 4;

std::string program_of(const frames::interpreter& setup) {
  return setup.python.empty() ? default_python() : setup.python;
}

std::map<std::string, std::string> server_environment(std::map<std::string, std::string> environment) {
  const auto unless_set = [&](const char* name, const std::string& value) {
    if (std::getenv(name) == nullptr) environment.try_emplace(name, value);
  };
  // The order of a set of strings has to be the same in every job.
  if (const char* seed = std::getenv("PYTHONHASHSEED");
      seed == nullptr || std::isdigit(static_cast<unsigned char>(*seed)) == 0)
    environment.try_emplace("PYTHONHASHSEED", "0");
  // As `keep_freed_memory` does for LibTorch's worker.
  unless_set("MALLOC_MMAP_THRESHOLD_", std::to_string(32 << 20));
  unless_set("MALLOC_TRIM_THRESHOLD_", std::to_string(1 << 30));
  for (const auto& [name, value] : spinning_limits()) unless_set(name.c_str(), value);
  // Or importing pyarrow, as transformers does, would start a thread that no fork has.
  unless_set("JE_ARROW_MALLOC_CONF", "background_thread:false");
  return environment;
}

/// One process that stands still must not hold up the others for long.
void set_patience(const frame_socket& socket, timeval patience) {
  for (const int direction : {SO_RCVTIMEO, SO_SNDTIMEO})
    ::setsockopt(socket.get(), SOL_SOCKET, direction, &patience, sizeof patience);
}

constexpr timeval for_one_frame{.tv_sec = 10};

}  // namespace

// A server dies with the thread that started it, so all are started from this one.
fork_servers::fork_servers() : thread_{[this] { or_fail_fast("fork servers", [this] { serve_requests(); }); }} {}

descriptor fork_servers::requests() const { return descriptor{::fcntl(requests_.second.get(), F_DUPFD_CLOEXEC, 0)}; }

void fork_servers::end() {
  std::call_once(ended_, [this] {
    is_ending_ = true;
    ::shutdown(requests_.first.get(), SHUT_RDWR);
    thread_.join();
  });
}

void fork_servers::serve_requests() {
  while (!is_ending_) {
    std::vector<pollfd> watched{{.fd = requests_.first.get(), .events = POLLIN}};
    for (const server& one : servers_) watched.push_back({.fd = one.socket.get(), .events = POLLIN});
    if (::poll(watched.data(), watched.size(), -1) <= 0) continue;
    std::erase_if(servers_, [](server& one) { return one.socket.is_readable() && !hear(one); });
    if (watched.front().revents != 0 && !is_ending_) take_request();
  }
  std::ranges::for_each(servers_, kill);
  servers_.clear();
}

void fork_servers::take_request() {
  frame_socket worker{receive_descriptor(requests_.first.get())};
  set_patience(worker, for_one_frame);
  try {
    const std::optional<json> request = worker.receive();
    if (!request) return;
    server& chosen = server_for(frames::read<frames::interpreter>(*request));
    worker.send(frames::server{chosen.pid});
    set_patience(worker, {});
    if (chosen.is == server::phase::serving) return chosen.socket.send(frames::serve{}, std::array{worker.get()});
    chosen.waiting.push_back(std::move(worker));
  } catch (const std::runtime_error& error) {
    worker.send(frames::unusable{error.what()});
  }
}

fork_servers::server& fork_servers::server_for(const frames::interpreter& setup) {
  const auto suits = [&](const server& one) { return one.setup == setup && one.is != server::phase::leaving; };
  if (const auto found = std::ranges::find_if(servers_, suits); found != servers_.end()) {
    servers_.splice(servers_.end(), servers_, found);
    return servers_.back();
  }
  // It ends once it has served what it was sent.
  if (std::ranges::count(servers_, server::phase::serving, &server::is) >= most_servers) {
    server& oldest = *std::ranges::find(servers_, server::phase::serving, &server::is);
    ::shutdown(oldest.socket.get(), SHUT_WR);
    oldest.is = server::phase::leaving;
  }
  auto [ours, theirs] = socket_pair();
  process_spec spec{.command = {program_of(setup), package_bootstrap(), "fork_server"},
                    .channel = std::move(theirs),
                    .environment = server_environment(setup.environment),
                    .is_worker = true};
  spec.command.insert(spec.command.end(), setup.preload.begin(), setup.preload.end());
  pid_t pid = 0;
  if (const int problem = spawn_process(spec, pid); problem != 0)
    throw job_error{failure_kind::misuse,
                    fmt::format("cannot start {}: {}{}", program_of(setup), error_text(problem), python_fix)};
  server& added = servers_.emplace_back(server{setup, pid, frame_socket{std::move(ours)}});
  set_patience(added.socket, for_one_frame);
  return added;
}

bool fork_servers::hear(server& one) {
  std::optional<frames::unusable> failure;
  try {
    const std::optional<json> frame = one.socket.receive();
    if (frame && frames::is<frames::started>(*frame)) {
      for (const frame_socket& worker : std::exchange(one.waiting, {}))
        one.socket.send(frames::serve{}, std::array{worker.get()});
      one.is = server::phase::serving;
      return true;
    }
    if (frame) failure = frames::read<frames::unusable>(*frame);
  } catch (const job_error& error) {
    failure = {error.what()};
  }
  const int status = kill(one);
  if (one.waiting.empty()) return false;
  if (!failure && WIFSIGNALED(status))
    failure = {"the Python that starts its jobs " + killed_by(WTERMSIG(status)), true};
  if (!failure)
    failure = {fmt::format("{} exited with status {} before it ran the script{}", program_of(one.setup),
                           WEXITSTATUS(status), python_fix)};
  for (const frame_socket& worker : one.waiting) worker.send(*failure);
  return false;
}

int fork_servers::kill(const server& one) {
  // With what its imports have started. Jobs and their keepers are in other groups.
  ::kill(-one.pid, SIGKILL);
  int status = 0;
  ::waitpid(one.pid, &status, 0);
  remove_openmp_mark(one.pid);
  return status;
}

frame_socket connect_to_fork_server(int requests, const frames::interpreter& setup) {
  auto [ours, theirs] = socket_pair();
  send_bytes(requests, "!", std::array{theirs.get()});
  theirs = descriptor{};
  frame_socket connection{std::move(ours)};
  connection.send(setup);
  return connection;
}

}  // namespace troupe
