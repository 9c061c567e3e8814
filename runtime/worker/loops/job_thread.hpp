#pragma once

#include <atomic>
#include <memory>

#include "messages/jobs.hpp"
#include "runtime/core/base/executor.hpp"
#include "runtime/worker/loops/engine.hpp"

namespace troupe {

/// What the job's thread shows to the watchdog.
struct job_vitals {
  std::atomic<step_number> step = 0;   // Being worked on.
  std::atomic<bool> loading = true;    // In one long piece of work, during which CPU time and reads count as progress.
  std::atomic<bool> awaiting = false;  // Another process is working for it, so doing nothing is not being idle.
};

/// A job, cut into short pieces so that commands get a turn between them.
class job_work {
public:
  virtual ~job_work() = default;
  /// Does the next piece. False if there is none until the next command.
  virtual bool advance() = 0;
  virtual bool finished() const = 0;
};

/// Runs one attempt on the worker's compute thread, which alone touches its `job_work`. Reports any exception as
/// `job_failed`, after which nothing more runs.
class job_thread : public std::enable_shared_from_this<job_thread> {
public:
  /// With `isolated`, the task runs in a process that ends with the work, so a failure leaves the worker sound.
  job_thread(executor& compute, attempt_id attempt, report_sink report, bool isolated)
      : compute_{compute}, attempt_{std::move(attempt)}, report_{std::move(report)}, isolated_{isolated} {}

  void start(std::function<std::unique_ptr<job_work>(job_vitals&)> make);
  void command(std::function<void(job_work&)> act);

  /// Since the last call. `busy` says whether its processes have used CPU time or read bytes.
  liveness activity(const child_vitals& child, const std::function<bool()>& busy);
  bool over() const { return over_; }
  step_number step() const { return vitals_.step; }

  void fail(const std::exception& error, step_number step, bool worker_is_sound = false);

private:
  /// The piece says whether it has done any work.
  void post(std::function<bool()> piece);
  void keep_going();

  executor& compute_;
  attempt_id attempt_;
  report_sink report_;
  bool isolated_;
  job_vitals vitals_;
  std::unique_ptr<job_work> work_;
  bool advancing_ = false;
  std::atomic<bool> over_ = false;
  std::atomic<std::int64_t> posted_ = 0;
  std::atomic<std::int64_t> done_ = 0;
  std::atomic<std::int64_t> moves_ = 0;
  std::int64_t moves_at_last_look_ = 0;
  std::int64_t pulse_at_last_look_ = 0;
};

/// Hands each message to `Work::on`, on the compute thread.
template <class Work>
class job_commands {
public:
  explicit job_commands(std::shared_ptr<job_thread> thread) : thread_{std::move(thread)} {}

  template <class Message>
  void on(const Message& message) {
    thread_->command([message](job_work& work) { static_cast<Work&>(work).on(message); });
  }

private:
  std::shared_ptr<job_thread> thread_;
};

}  // namespace troupe
