#pragma once

#include "runtime/platform/process/python_stacks.hpp"
#include "runtime/platform/process/spinning.hpp"
#include "runtime/worker/loops/engine.hpp"
#include "runtime/worker/script/job_process.hpp"
#include "runtime/worker/script/script_frames.hpp"
#include "runtime/worker/script/script_launch.hpp"
#include "runtime/worker/script/shared_memory.hpp"
#include "runtime/worker/script/socket_watcher.hpp"
#include "runtime/worker/script/usage_meter.hpp"

namespace troupe {

/// What a worker keeps from one script's job to the next.
struct script_host {
  fork_access forks;
  variable_map early;  // What the script sets above `import torch`, which the server has to be started with.
  std::optional<std::vector<std::string>> early_is_for;  // The arguments with which that was found.
  shared_memory control_memory{control_memory_name, sizeof(control_page)};
  shared_memory::mapping control_mapping = control_memory.map(sizeof(control_page)).value();
  std::atomic<bool> in_long_call = false;  // The script runs the user's code outside a step.

  control_page& control() const { return *reinterpret_cast<control_page*>(control_mapping.data.data()); }
};

/// The script has said that it failed.
class script_failure : public job_error {
public:
  explicit script_failure(frames::failed account);
  const frames::failed& account() const { return *account_; }

private:
  std::shared_ptr<const frames::failed> account_;
};

/// One job's run of the script, from its top. The process, and all that it has started, ends with this object.
class script_process {
public:
  /// Returns once the script has reached its loop. Whatever goes wrong, here or later, is a `job_error`.
  script_process(script_host& host, job_setup setup, script_role role);
  script_process(const script_process&) = delete;
  script_process& operator=(const script_process&) = delete;
  ~script_process();

  /// Makes an inspected script that waits at its loop the trainer of that job, if it is still there and was started as
  /// that would be. Returns whether it did.
  bool go_on_as(const job_setup& trainer, const script_role& role);

  const job_setup& setup() const { return setup_; }
  const frames::ready& declared() const { return declared_; }
  /// From the frame in which the script describes its next loop.
  void redeclare(const json& frame);
  script_host& host() { return host_; }
  const std::shared_ptr<shared_memory>& snapshot_memory() const { return snapshot_; }
  bool alive() const { return process_.has_value(); }
  pid_t pid() const { return process_ ? process_->pid() : 0; }
  /// How long it took to reach its loop.
  double start_secs() const { return start_secs_; }
  bool may_spin() { return !crowd_.is_crowded(pid(), setup_.config.train.place.threads); }
  /// Returns how it ended.
  std::string end();

  template <class Frame>
  void send(const Frame& command, std::span<const int> descriptors = {}) const {
    socket_.send(command, descriptors);
  }
  /// The next answer. Warnings and statuses are passed on meanwhile.
  json await();
  /// The same, unless it takes longer.
  std::optional<json> await_for(duration patience);
  /// The same if there is one already. Otherwise the job is woken when there may be.
  std::optional<json> poll();
  /// For when it has no command.
  void check_idle();

  /// The step that the snapshot holds, for as long as the script stands at it.
  std::optional<step_number> captured_step;
  usage_meter usage;

private:
  void start();
  void take_note(const json& frame);
  void pass_on_output();
  void check_declared() const;
  std::optional<json> next(bool wait);
  [[noreturn]] void report_death();

  script_host& host_;
  job_setup setup_;
  script_role role_;
  std::shared_ptr<shared_memory> snapshot_ =
      setup_.held ? setup_.held->copy.memory : std::make_shared<shared_memory>("troupe-snapshot", 0);
  std::optional<job_process> process_;
  frame_socket socket_;
  std::optional<socket_watcher> watcher_;
  frames::ready declared_;
  crowd_meter crowd_;
  // What an inspection has printed and said, which belongs to the trainer's record if it goes on as that.
  descriptor output_;
  off_t output_shown_ = 0;
  std::vector<json> early_notes_;
  off_t log_start_ = 0;
  off_t stacks_start_ = 0;
  double start_secs_ = 0;
  int notes_ = 0;
};

}  // namespace troupe
