// What runs inside a Slurm job: the batch script, which starts the run and its nodes and requeues the job.
#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "cli/exit_status.hpp"
#include "cli/outlets.hpp"
#include "cli/submit.hpp"
#include "runtime/coordinator/batch/job_record.hpp"
#include "runtime/coordinator/batch/job_rules.hpp"
#include "runtime/coordinator/startup/submitted_run.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/run_lock.hpp"
#include "runtime/platform/process/installation.hpp"
#include "runtime/platform/process/spawning.hpp"
#include "runtime/platform/process/worker_process.hpp"

namespace troupe {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view slot_node_prefix = "job-";

std::string slurm_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) throw input_error{name, "this is not set", "hand a run to Slurm with `troupe submit`"};
  return value;
}

submitted_run submitted_in(const path& directory) {
  std::optional<submitted_run> submitted = batch_record<submitted_run>(directory);
  if (!submitted) throw input_error{directory.string(), "no run has been submitted there", "use `troupe submit`"};
  return std::move(*submitted);
}

/// What the job needs to know of the journal.
class run_news {
public:
  explicit run_news(const path& directory) : journal_{directory / layout::journal} { read_on(); }

  void read_on() {
    if (!real_file_system().exists(journal_)) return;
    end_ = read_journal(real_file_system(), journal_, [this](const event& fact) { apply(fact); }, end_);
  }

  int starts() const { return starts_; }
  std::int64_t gains() const { return gains_; }
  int trials_left() const {
    return state_.started ? state_.started->trials - static_cast<int>(state_.ends().size()) : 0;
  }

  std::set<std::string> busy_jobs() const {
    std::set<std::string> ids;
    for (const auto& [job, node] : nodes_)
      if (!state_.trials.at(job.first).ended && node.starts_with(slot_node_prefix))
        ids.insert(node.substr(slot_node_prefix.size()));
    return ids;
  }

private:
  void apply(const event& fact) {
    state_.apply(fact);
    starts_ += fact.as<events::run_started>() != nullptr ? 1 : 0;
    gains_ +=
        matches_any(std::string{fact.name()}, {"checkpoint_saved", "eval_done", "decode_done", "trial_ended"}) ? 1 : 0;
    if (const auto* start = fact.as<events::job_started>()) nodes_[{fact.trial.value(), start->job}] = start->node;
  }

  path journal_;
  journal_end end_;
  run_state state_;
  int starts_ = 0;
  std::int64_t gains_ = 0;
  std::map<std::pair<trial_id, job_id>, std::string> nodes_;
};

command_end end_of(int status) {
  if (status == exit_done || status == exit_not_exact) return command_end::finished;
  if (status == exit_store_is_behind) return command_end::store_is_behind;
  if (status == exit_for_signal(SIGKILL)) return command_end::killed;
  return status == exit_for_signal(SIGTERM) ? command_end::interrupted : command_end::failed;
}

pid_t start_or_throw(const process_spec& spec) {
  pid_t pid = 0;
  if (const int problem = spawn_process(spec, pid); problem != 0)
    throw std::runtime_error{"cannot start " + spec.command.front() + ": " + error_text(problem)};
  return pid;
}

class batch_job {
public:
  explicit batch_job(const path& directory)
      : directory_{directory}, submitted_{submitted_in(directory)}, news_{directory} {
    sigemptyset(&signals_);
    for (const int number : {SIGUSR1, SIGUSR2, SIGTERM, SIGCHLD}) sigaddset(&signals_, number);
    ::pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  }

  int run() {
    // `troupe submit` holds it until it has noted this job.
    for (int waits_left = 100; waits_left > 0 && run_lock::holder(directory_); --waits_left)
      std::this_thread::sleep_for(100ms);
    job_progress progress = batch_record<job_progress>(directory_).value_or(job_progress{});
    progress.news = news_.gains();
    save_batch_record(directory_, progress);
    const int status = watch_command();

    news_ = run_news{directory_};
    progress.idle_starts = news_.gains() > progress.news ? 0 : progress.idle_starts + 1;
    for (const slurm::job& slot : slot_jobs()) slurm::cancel(slot.id);
    const std::vector<slurm::job> own = slurm::jobs_named(name_).value_or(std::vector<slurm::job>{{id_}});
    const bool is_slurms =
        std::ranges::none_of(own, [](const slurm::job& job) { return !job.waits && !job.is_ending; });
    const job_next next = after_command(end_of(status), is_asked_to_stop_, is_slurms, progress.idle_starts);
    if (next == job_next::ends || next == job_next::is_cancelled) progress.exit_status = status;
    save_batch_record(directory_, progress);
    if (next == job_next::ends && status > exit_not_exact && end_of(status) != command_end::failed) {
      const std::string text = fmt::format(
          "the job has started {} times and brought the run no further, so it is not requeued\n  fix: {}, and submit "
          "it again",
          progress.idle_starts, status == exit_store_is_behind ? "mend its store" : "give it more --time or memory");
      print_line("error: " + text);
      tell_of_error({submitted_.config}, directory_, text);
    }
    if (next == job_next::is_cancelled) slurm::cancel(id_);
    if (next == job_next::is_requeued) slurm::requeue(id_);
    return status;
  }

private:
  /// Returns its exit status.
  int watch_command() {
    const int starts_before = news_.starts();
    const pid_t command = start_or_throw({.command = {installed_file("troupe"), "slurm-run", directory_}});
    std::optional<instant> give_up_at;
    bool is_stopping = false;
    for (int status = 0;;) {
      if (::waitpid(command, &status, WNOHANG) == command)
        return WIFSIGNALED(status) ? exit_for_signal(WTERMSIG(status)) : WEXITSTATUS(status);
      const timespec moment{.tv_nsec = 200'000'000};
      const int heard = ::sigtimedwait(&signals_, nullptr, &moment);
      const instant now = std::chrono::steady_clock::now();
      is_asked_to_stop_ = is_asked_to_stop_ || heard == SIGUSR2;
      if (heard > 0 && heard != SIGCHLD && !std::exchange(is_stopping, true)) ::kill(command, SIGTERM);
      if (heard == SIGUSR1) give_up_at = give_up_at.value_or(now + std::chrono::seconds{submitted_.save_secs});
      // A job that reaches its limit is not requeued.
      if (give_up_at && now > *give_up_at) {
        print_warning(fmt::format("the save took over {} s, and is given up; raise --save-secs", submitted_.save_secs));
        ::kill(command, SIGKILL);
        give_up_at.reset();
      }
      if (is_stopping || (submitted_.nodes == 1 && submitted_.slot_jobs == 1)) continue;
      // Until the run is open, a fetch from its store may replace the journal.
      if (news_.starts() <= starts_before) {
        if (real_file_system().exists(directory_ / layout::join_file)) news_ = run_news{directory_};
      } else if (submitted_.nodes > 1) {
        if (!tend_nodes()) is_stopping = ::kill(command, SIGTERM) == 0;
      } else if (now > next_look_) {
        next_look_ = now + 5s;
        tend_slot_jobs();
      }
    }
  }

  /// srun answers SIGTERM by killing its tasks, and some clusters send that to all of a script's children. So srun only
  /// starts the nodes. Once each has spoken it is killed, with the helper that would end the step for it. The nodes
  /// stay in the job, and Slurm signals and ends them itself. Returns false if they cannot be started.
  bool tend_nodes() {
    if (!srun_) {
      srun_spec_ = {
          .command = {"srun", "--input=none", "--unbuffered", installed_file("troupe"), "slurm-node", directory_},
          .output_stream = descriptor{::memfd_create("srun", MFD_CLOEXEC)}};
      // It has not taken this over by itself in every release.
      if (const char* cpus = std::getenv("SLURM_CPUS_PER_TASK")) srun_spec_.environment["SRUN_CPUS_PER_TASK"] = cpus;
      srun_ = start_or_throw(srun_spec_);
    }
    if (srun_ == 0) return true;
    const std::string said =
        read_whole(real_file_system(), fmt::format("/proc/self/fd/{}", srun_spec_.output_stream.get()));
    const std::vector<std::string> lines = split(said, '\n');
    if (std::ranges::count(lines, "started") == submitted_.nodes) {
      ::kill(-*srun_, SIGKILL);
      ::waitpid(*std::exchange(srun_, 0), nullptr, 0);
    } else if (::waitpid(*srun_, nullptr, WNOHANG) != 0) {
      print_line("error: the nodes could not be started: " + said);
      return false;
    }
    return true;
  }

  std::vector<slurm::job> slot_jobs() const {
    return submitted_.slot_jobs == 1 ? std::vector<slurm::job>{}
                                     : slurm::jobs_named(name_ + "-slot").value_or(std::vector<slurm::job>{});
  }

  void tend_slot_jobs() try {
    news_.read_on();
    // Slurm is asked only every minute, unless the sweep has moved.
    const auto situation = std::pair{news_.trials_left(), news_.busy_jobs()};
    const instant now = std::chrono::steady_clock::now();
    if (std::exchange(situation_, situation) == situation && now < asked_at_ + 1min) return;
    asked_at_ = now;
    const std::optional<std::vector<slurm::job>> others = slurm::jobs_named(name_ + "-slot");
    if (!others) return;
    const slot_orders orders =
        steer_slot_jobs(submitted_.slot_jobs, submitted_.slots_a_job() / submitted_.slots_a_trial, situation.first,
                        *others, situation.second);
    for (const std::string& id : orders.give_back) slurm::cancel(id);
    // Jobs that fail at once must not flood the queue.
    for (int more = orders.more; more > 0 && slots_submitted_ < 10 * submitted_.slot_jobs; --more, ++slots_submitted_)
      slurm::submit(submitted_.slot_options, batch_script({"slurm-slot", directory_}));
  } catch (const std::runtime_error& error) {
    print_warning(std::string{"the sweep goes on with the slots that it has: "} + error.what());
  }

  path directory_;
  submitted_run submitted_;
  run_news news_;
  std::string id_ = slurm_variable("SLURM_JOB_ID");
  std::string name_ = slurm_variable("SLURM_JOB_NAME");
  sigset_t signals_{};
  bool is_asked_to_stop_ = false;
  process_spec srun_spec_;
  std::optional<pid_t> srun_;  // Zero once it has done its work.
  instant next_look_;
  instant asked_at_;
  std::pair<int, std::set<std::string>> situation_;
  int slots_submitted_ = 0;
};

}  // namespace

int slurm_job_command(const path& directory) { return batch_job{directory}.run(); }

int slurm_run_command(const path& directory) {
  const submitted_run submitted = submitted_in(directory);
  std::filesystem::current_path(submitted.folder);
  run_arguments arguments{submitted.request_for(directory, run_news{directory}.starts())};
  arguments.is_in_batch_job = true;
  return run_command(arguments);
}

int slurm_node_command(const path& directory, bool is_own_job) {
  const submitted_run submitted = submitted_in(directory);
  const std::string id = slurm_variable("SLURM_JOB_ID");
  node_arguments node{.join_file = directory / layout::join_file,
                      .cache = std::filesystem::temp_directory_path() / fmt::format("troupe-{}", ::getuid()),
                      .name = is_own_job ? std::string{slot_node_prefix} + id : slurm_variable("SLURMD_NODENAME"),
                      .patience_secs = 120};
  if (is_own_job) {
    node.slots = submitted.slots_a_job();
  } else {
    print_result("started\n");
    log_to(directory / layout::batch / fmt::format("{}-{}.out", id, node.name));
  }
  return node_command(node);
}

}  // namespace troupe
