#include "runtime/worker/script/script_process.hpp"

#include <boost/regex.hpp>
#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <fstream>

#include "runtime/core/base/text.hpp"
#include "runtime/core/base/utf8.hpp"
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
  switch (account.kind) {
  case frames::failure::misuse:
    return failure_kind::misuse;
  case frames::failure::lost_peer:
    return failure_kind::lost_peer;
  case frames::failure::needs_new_process:
    return failure_kind::needs_restart;
  case frames::failure::device_is_full:
    return failure_kind::device_is_full;
  case frames::failure::internal:
    return failure_kind::internal;
  default:
    return failure_kind::task_error;
  }
}

/// Of a last line that is longer than `bytes`, its end.
std::string last_lines(const std::string& text, std::size_t bytes) {
  if (text.size() <= bytes) return text;
  std::size_t start = text.find('\n', text.size() - bytes - 1) + 1;
  if (start == 0 || start == text.size()) start = text.size() - bytes;
  while ((static_cast<unsigned char>(text[start]) & 0xc0U) == 0x80U) ++start;
  return text.substr(start);
}

/// What the job has printed last. Its log is this worker's standard error, if that is a file.
std::string log_ending(off_t start) {
  constexpr off_t most_read = 1 << 16;
  const off_t end = ::lseek(STDERR_FILENO, 0, SEEK_END);
  if (start < 0 || end <= start) return {};
  std::string text(static_cast<std::size_t>(std::min(most_read, end - start)), '\0');
  std::ifstream{"/proc/self/fd/2"}.seekg(end - std::ssize(text)).read(text.data(), std::ssize(text));
  // As a terminal would show it, with a progress bar once.
  static const boost::regex overdrawn{R"(\x1b\[[0-9;?]*[A-Za-z]|(?<![^\n])[^\n]*\r(?=[^\n\r])|\r)"};
  text = shown_as_utf8(boost::regex_replace(last_lines(text, most_read - 1), overdrawn, ""));
  return fmt::format("; its log ends:\n{}", trimmed(last_lines(text, 1500)));
}

}  // namespace

script_failure::script_failure(frames::failed account)
    : job_error{kind_in(account), account.text}, account_{std::make_shared<frames::failed>(std::move(account))} {}

script_process::script_process(script_host& host, job_setup setup, script_role role)
    : host_{host}, setup_{std::move(setup)}, role_{std::move(role)} {
  try {
    try {
      start();
    } catch (const script_failure& failure) {
      if (!failure.account().early_variables) throw;
      host_.early = *failure.account().early_variables;
      host_.early_is_for = setup_.config.script().arguments;
      // A run's job has told others of its process, so its supervisor has to start it again.
      if (!role_.inspecting && !setup_.script.run_id.empty() && setup_.stand_in.empty()) throw;
      start();
    }
  } catch (const std::exception&) {
    end();
    throw;
  }
}

script_process::~script_process() {
  try {
    end();
  } catch (const std::exception&) {
    process_.reset();
  }
}

void script_process::start() {
  const script_config& script = setup_.config.script();
  const bool knows_early = host_.early_is_for == script.arguments;
  if (!host_.early_is_for) host_.early = setup_.script.early_variables;
  control_page& control = host_.control();
  control.step = control.pause = control.loading = control.position = control.pulse = 0;
  control.doing = occupation::usual;
  for (step_digest& digest : control.digests) digest.step = 0;
  host_.in_long_call = false;
  const std::optional<endpoint> store =
      setup_.config.train.distributed ? std::optional{find_store(setup_)} : std::nullopt;
  log_start_ = ::lseek(STDERR_FILENO, 0, SEEK_END);
  stacks_start_ = ::lseek(host_.control_memory.get(), 0, SEEK_END);
  auto [ours, theirs] = socket_pair();
  socket_ = frame_socket{std::move(ours)};
  if (role_.inspecting && !role_.logs.empty() && !output_) {
    output_ = descriptor{::memfd_create("output", MFD_CLOEXEC)};
    ::fcntl(output_.get(), F_SETFL, O_APPEND);
  }
  process_.emplace(
      host_.forks, interpreter_for(setup_.config, host_.early), frames::fork{job_environment(setup_, store)},
      std::vector{theirs.get(), host_.control_memory.get(), snapshot_->get(), output_ ? output_.get() : role_.output},
      from_seconds(setup_.config.recovery.hang_timeout_secs / 2));
  const pid_t pid = process_->pid();
  const instant forked_at = std::chrono::steady_clock::now();
  theirs = descriptor{};
  // Its threads come later, and inherit this.
  if (!setup_.attempt.job.trains()) ::setpriority(PRIO_PROCESS, static_cast<id_t>(pid), scorer_niceness);
  setup_.report(
      job_spawned{setup_.attempt, pid, 0, setup_.held ? std::optional{setup_.held->position.step} : std::nullopt});
  frames::start frame = start_frame(setup_, role_, store);
  frame.knows_early = knows_early;
  for (const auto& [name, value] : host_.early) frame.before_early[name] = script.variable(name);
  send(frame);
  if (store && setup_.place.rank == 0) announce_store(setup_, frames::read<frames::store>(await()).port);
  declared_ = frames::read<frames::ready>(await());
  start_secs_ = to_seconds(std::chrono::steady_clock::now() - forked_at);
  check_declared();
  if (!role_.inspecting) watcher_.emplace(std::vector{socket_.get(), process_.value().socket()}, setup_.wake);
}

bool script_process::go_on_as(const job_setup& trainer, const script_role& role) {
  if (!trainer.script.may_reuse_inspection || trainer.held || !starts_alike(setup_, trainer)) return false;
  setup_.report = [](const job_report& /*heard already*/) {};
  try {
    if (next(false)) return false;
  } catch (const job_error&) {
    return false;
  }
  setup_ = trainer;
  role_ = role;
  // This worker's standard error is the trainer's log by now.
  log_start_ = ::lseek(STDERR_FILENO, 0, SEEK_END);
  output_shown_ = 0;
  pass_on_output();
  output_ = descriptor{};
  setup_.report(job_spawned{setup_.attempt, process_.value().pid()});
  for (const json& note : std::exchange(early_notes_, {})) take_note(note);
  check_declared();
  socket_.send(start_frame(setup_, role_, std::nullopt), std::array{STDERR_FILENO});
  watcher_.emplace(std::vector{socket_.get(), process_.value().socket()}, setup_.wake);
  return true;
}

void script_process::pass_on_output() {
  std::array<char, 1 << 14> chunk{};
  for (ssize_t got = 0; output_ && (got = ::pread(output_.get(), chunk.data(), chunk.size(), output_shown_)) > 0;
       output_shown_ += got)
    if (::write(STDERR_FILENO, chunk.data(), static_cast<std::size_t>(got)) < 0) return;
}

void script_process::redeclare(const json& frame) {
  declared_ = frames::read<frames::ready>(frame);
  if (declared_.reporters.size() > most_scorers || declared_.never_finite.size() > most_declared)
    refuse_frame("what it says of its loop is out of bounds");
}

void script_process::check_declared() const {
  const auto is_scorer = [](const job_id& job) {
    return !job.trains() && !job.name.empty() && job.name.size() <= 64 && key_text({job.name}) == job.name;
  };
  if (declared_.scorers.size() > most_scorers || !std::ranges::all_of(declared_.scorers, is_scorer) ||
      declared_.state.size() + declared_.imported.size() > most_declared || declared_.last_step.value_or(1) < 1 ||
      declared_.checkpoint_every.value_or(1) < 1)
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
}

std::string script_process::end() {
  if (!process_) return {};
  watcher_.reset();
  job_process ending = std::move(*process_);
  process_.reset();
  return ending.end();
}

void script_process::report_death() {
  const pid_t script = pid();
  const std::string how = end();
  if (auto stacks = stack_at_crash(script, host_.control_memory.get(), stacks_start_, setup_.script); !stacks.empty())
    setup_.report(job_stacks{setup_.attempt, std::move(stacks)});
  const std::string trend = usage.trend_before_kill();
  throw job_error{failure_kind::crash, "its process " + how + (trend.empty() ? log_ending(log_start_) : trend)};
}

std::optional<json> script_process::next(bool wait) {
  ensure(alive(), "a script that has ended is asked nothing");
  while (true) {
    std::array watched{pollfd{.fd = socket_.get(), .events = POLLIN},
                       pollfd{.fd = process_.value().socket(), .events = POLLIN}};
    constexpr int output_interval_ms = 100;
    const int ready = ::poll(watched.data(), watched.size(),
                             !wait                        ? 0
                             : output_ || setup_.gives_up ? output_interval_ms
                                                          : -1);
    if (setup_.gives_up && setup_.gives_up()) throw job_error{failure_kind::crash, "it was called off"};
    pass_on_output();
    if (ready == 0 && !wait) return std::nullopt;
    if (ready <= 0) continue;
    // Its last words come before the news of its end.
    std::optional<json> frame = watched[0].revents != 0 ? socket_.receive() : std::nullopt;
    if (!frame) report_death();
    if (frames::is<frames::failed>(*frame)) {
      end();
      auto account = frames::read<frames::failed>(*frame);
      if (!account.kernel.empty())
        setup_.report(kernel_missing{setup_.attempt, account.step, abridged(account.kernel, longest_note)});
      throw script_failure{std::move(account)};
    }
    if (!frames::is<frames::warning>(*frame) && !frames::is<frames::status>(*frame) &&
        !frames::is<frames::used>(*frame) && !frames::is<frames::inexact>(*frame))
      return frame;
    take_note(*frame);
  }
}

void script_process::take_note(const json& frame) {
  const bool ends_status = frames::is<frames::status>(frame) && frames::read<frames::status>(frame).text.empty();
  if (!ends_status && !frames::is<frames::inexact>(frame) && ++notes_ > most_notes) return;
  if (output_) early_notes_.push_back(frame);
  if (frames::is<frames::used>(frame)) {
    auto [read, written] = frames::read<frames::used>(frame);
    setup_.report(files_used{setup_.attempt, std::move(read), std::move(written)});
  } else if (frames::is<frames::inexact>(frame)) {
    const auto [job, cause, step, name, text, fix] = frames::read<frames::inexact>(frame);
    setup_.report(job_inexact{
        setup_.attempt,
        {job, step, cause, abridged(name, longest_note), abridged(text, longest_note), abridged(fix, longest_note)}});
  } else if (frames::is<frames::warning>(frame)) {
    setup_.report(job_warning{setup_.attempt, abridged(frames::read<frames::warning>(frame).text, longest_note)});
  } else {
    setup_.report(job_busy{setup_.attempt, abridged(frames::read<frames::status>(frame).text, longest_note)});
  }
}

json script_process::await() { return next(true).value(); }

std::optional<json> script_process::await_for(duration patience) {
  using std::chrono::milliseconds;
  const instant deadline = std::chrono::steady_clock::now() + patience;
  std::optional<json> frame = next(false);
  for (; !frame && patience > duration::zero(); patience = deadline - std::chrono::steady_clock::now()) {
    pollfd watched{.fd = socket_.get(), .events = POLLIN};
    ::poll(&watched, 1, static_cast<int>(std::chrono::ceil<milliseconds>(patience).count()));
    frame = next(false);
  }
  return frame;
}

std::optional<json> script_process::poll() {
  std::optional<json> frame = next(false);
  if (!frame) watcher_->arm();
  return frame;
}

void script_process::check_idle() {
  if (const std::optional<json> frame = poll()) refuse_frame("nothing was asked of it");
}

}  // namespace troupe
