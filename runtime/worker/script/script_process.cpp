#include "runtime/worker/script/script_process.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/resource.h>

#include <fstream>

#include "runtime/core/base/text.hpp"
#include "runtime/platform/process/process_table.hpp"
#include "runtime/worker/script/replica_environment.hpp"
#include "runtime/worker/script/script_launch.hpp"

namespace troupe {
namespace {

constexpr std::size_t longest_note = 4000;
// It gets the CPU time that trainers leave. The lowest priority would starve it beside any busy program.
constexpr int scorer_niceness = 10;
constexpr int most_notes = 10'000;
constexpr std::size_t most_scorers = 64;
constexpr std::size_t most_declared = 10'000;

failure_kind kind_in(const frames::failed& account) {
  if (account.needs_new_process) return failure_kind::needs_restart;
  if (account.kind == "lost_peer") return failure_kind::lost_peer;
  return account.kind == "misuse" ? failure_kind::misuse : failure_kind::task_error;
}

/// What the job has printed last. Its log is this worker's standard error, if that is a file.
std::string log_ending(off_t start) {
  constexpr off_t most = 1500;
  const off_t end = ::lseek(STDERR_FILENO, 0, SEEK_END);
  if (start < 0 || end <= start) return {};
  std::string text(static_cast<std::size_t>(std::min(most, end - start)), '\0');
  std::ifstream{"/proc/self/fd/2"}.seekg(end - std::ssize(text)).read(text.data(), std::ssize(text));
  return fmt::format("; its log ends:\n{}", trimmed(text));
}

}  // namespace

script_failure::script_failure(frames::failed account)
    : job_error{kind_in(account), account.text}, account_{std::make_shared<frames::failed>(std::move(account))} {}

script_process::script_process(script_host& host, job_setup setup, const path& own_folder, bool inspecting)
    : host_{host}, setup_{std::move(setup)} {
  try {
    start(own_folder, inspecting);
  } catch (const std::exception&) {
    end();
    throw;
  }
}

script_process::~script_process() {
  try {
    end();
  } catch (const std::exception&) {
    host_.server.reset();
  }
}

void script_process::start(const path& own_folder, bool inspecting) {
  const interpreter_setup interpreter = interpreter_for(setup_.config.script());
  if (!host_.server || !host_.server->serves(interpreter)) host_.server.emplace(interpreter);
  control_page& control = host_.control();
  control.step = control.pause = control.loading = control.position = control.pulse = 0;
  host_.in_long_call = false;
  const std::optional<endpoint> store =
      setup_.config.train.distributed ? std::optional{find_store(setup_)} : std::nullopt;
  log_start_ = ::lseek(STDERR_FILENO, 0, SEEK_END);
  auto [ours, theirs] = socket_pair();
  socket_ = frame_socket{std::move(ours)};
  const pid_t pid =
      host_.server->fork(job_environment(setup_, store),
                         std::array{theirs.get(), host_.control_memory.get(), snapshot_->get(), STDERR_FILENO});
  alive_ = true;
  theirs = descriptor{};
  // Its threads come later, and inherit this.
  if (!inspecting && !setup_.attempt.job.trains()) ::setpriority(PRIO_PROCESS, static_cast<id_t>(pid), scorer_niceness);
  setup_.report(
      job_spawned{setup_.attempt, pid, 0, setup_.held ? std::optional{setup_.held->position.step} : std::nullopt});
  send(start_frame(setup_, own_folder, inspecting, store));
  if (store && setup_.place.rank == 0) announce_store(setup_, frames::read<frames::store>(await()).port);
  declared_ = frames::read<frames::ready>(await());
  check_declared();
  watcher_.emplace(std::vector{socket_.get(), host_.server->socket()}, setup_.wake);
}

void script_process::check_declared() const {
  const auto is_scorer = [](const job_id& job) {
    return !job.trains() && !job.name.empty() && job.name.size() <= 64 && key_text({job.name}) == job.name;
  };
  if (declared_.scorers.size() > most_scorers || !std::ranges::all_of(declared_.scorers, is_scorer) ||
      declared_.state.size() + declared_.opened.size() + declared_.imported.size() > most_declared ||
      declared_.last_step.value_or(1) < 1 || declared_.checkpoint_every.value_or(1) < 1)
    refuse_frame("what it says of its loop is out of bounds");
  for (const auto& [job, scorer] : setup_.config.scorers) {
    const bool runs_here = job == setup_.attempt.job ||
                           (scorer.in_trainer && !setup_.script.run_id.empty() && setup_.attempt.job.trains());
    if (runs_here && std::ranges::count(declared_.scorers, job) == 0)
      throw job_error{
          failure_kind::misuse,
          fmt::format(
              "the script has not defined {} this time\n  fix: define it whatever the arguments and troupe.job are",
              job)};
  }
  for (const auto& [file, hash] : declared_.opened)
    if (setup_.script.opened.contains(file) && setup_.script.opened.at(file) != hash)
      setup_.report(job_warning{
          setup_.attempt, file + " has changed since the command began, so this job may differ from those before it"});
}

std::string script_process::end() {
  if (!alive_) return {};
  alive_ = false;
  watcher_.reset();
  return host_.server->end_job();
}

void script_process::report_death() {
  const std::string how = end();
  throw job_error{failure_kind::crash, "its process " + how + log_ending(log_start_)};
}

std::optional<json> script_process::next(bool wait) {
  ensure(alive_, "a script that has ended is asked nothing");
  while (true) {
    std::array watched{pollfd{.fd = socket_.get(), .events = POLLIN},
                       pollfd{.fd = host_.server->socket(), .events = POLLIN}};
    const int ready = ::poll(watched.data(), watched.size(), wait ? -1 : 0);
    if (ready == 0) return std::nullopt;
    if (ready < 0) continue;
    // Its last words come before the news of its end.
    std::optional<json> frame = watched[0].revents != 0 ? socket_.receive() : std::nullopt;
    if (!frame) report_death();
    if (frames::is<frames::failed>(*frame)) {
      end();
      throw script_failure{frames::read<frames::failed>(*frame)};
    }
    const bool warns = frames::is<frames::warning>(*frame);
    if (!warns && !frames::is<frames::status>(*frame)) return frame;
    const std::string text = abridged(
        warns ? frames::read<frames::warning>(*frame).text : frames::read<frames::status>(*frame).text, longest_note);
    notes_ += text.empty() ? 0 : 1;
    if (notes_ > most_notes && !text.empty()) continue;
    setup_.report(warns ? job_report{job_warning{setup_.attempt, text}} : job_busy{setup_.attempt, text});
  }
}

json script_process::await() { return next(true).value(); }

std::optional<json> script_process::poll() {
  std::optional<json> frame = next(false);
  if (!frame) watcher_->arm();
  return frame;
}

void script_process::check_idle() {
  if (const std::optional<json> frame = poll()) refuse_frame("nothing was asked of it");
}

}  // namespace troupe
