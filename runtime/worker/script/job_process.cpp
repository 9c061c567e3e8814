#include "runtime/worker/script/fork_server.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/wait.h>

#include <csignal>

#include "runtime/core/base/errors.hpp"
#include "runtime/platform/process/descendants.hpp"
#include "runtime/platform/process/installation.hpp"
#include "runtime/platform/process/process_table.hpp"

namespace troupe {
namespace {

constexpr const char* python_fix = "\n  fix: set task.python to a Python, 3.10 or later, that has PyTorch";

bool is_readable(int socket) {
  pollfd watched{.fd = socket, .events = POLLIN};
  return ::poll(&watched, 1, 0) > 0;
}

}  // namespace

fork_server::fork_server(interpreter_setup setup)
    : setup_{std::move(setup)}, program_{setup_.python.empty() ? default_python() : setup_.python} {
  auto [ours, theirs] = socket_pair();
  socket_ = frame_socket{std::move(ours)};
  process_spec spec{.command = {program_, package_file("_server.py")},
                    .channel = std::move(theirs),
                    .environment = setup_.environment,
                    .is_worker = true};
  spec.command.insert(spec.command.end(), setup_.preload.begin(), setup_.preload.end());
  // The order of a set of strings has to be the same in every job.
  if (const char* seed = std::getenv("PYTHONHASHSEED");
      seed == nullptr || std::isdigit(static_cast<unsigned char>(*seed)) == 0)
    spec.environment.try_emplace("PYTHONHASHSEED", "0");
  // As `keep_freed_memory` does for a worker. glibc would hand each step's tensors back, and fault them in again.
  for (const auto& [name, bytes] : {std::pair{"MALLOC_MMAP_THRESHOLD_", 32 << 20}, {"MALLOC_TRIM_THRESHOLD_", 1 << 30}})
    if (std::getenv(name) == nullptr) spec.environment.try_emplace(name, std::to_string(bytes));
  if (const int problem = spawn_process(spec, pid_); problem != 0)
    throw job_error{failure_kind::misuse,
                    fmt::format("cannot start {}: {}{}", program_, error_text(problem), python_fix)};
}

fork_server::~fork_server() { end_descendants(); }

bool fork_server::serves(const interpreter_setup& wanted) const {
  // Between jobs, a server that has started has nothing to say but its end.
  return wanted == setup_ && pid_ != 0 && !(started_ && is_readable(socket_.get()));
}

json fork_server::expect(std::string_view type) {
  const std::optional<json> frame = socket_.receive();
  if (frame && frame->at("type") == type) return *frame;
  int status = 0;
  ::kill(pid_, SIGKILL);
  ::waitpid(pid_, &status, 0);
  pid_ = 0;
  if (frame) throw job_error{failure_kind::misuse, frame->value("text", "Python sent an unexpected message")};
  if (WIFSIGNALED(status))
    throw job_error{failure_kind::crash, "the Python that starts its jobs " + killed_by(WTERMSIG(status))};
  throw job_error{failure_kind::misuse, fmt::format("{} exited with status {} before it ran the script{}", program_,
                                                    WEXITSTATUS(status), python_fix)};
}

pid_t fork_server::fork(const std::map<std::string, std::string>& environment, std::span<const int> descriptors) {
  if (!started_) expect("started");
  started_ = true;
  socket_.send({{"type", "fork"}, {"env", as_json(environment)}}, descriptors);
  job_ = expect("forked").value("pid", 0);
  if (job_ <= 1) refuse_frame("it names no process");
  return job_;
}

std::string fork_server::end_job() {
  // Until the server has said that the job is gone, its number belongs to no other process.
  if (!is_readable(socket_.get())) ::kill(job_, SIGKILL);
  const std::optional<json> frame = socket_.receive();
  if (!frame) pid_ = 0;
  end_descendants(pid_);
  if (!frame) return "ended with the Python that started it";
  const int code = frame->value("code", 0);
  return code < 0 ? killed_by(-code) : fmt::format("exited with status {}", code);
}

}  // namespace troupe
