#pragma once

#include <thread>

#include "runtime/worker/script/script_process.hpp"

namespace troupe {

struct replay_wishes {
  examine_step order;
  checkpoint_opener open;
  path scratch;  // Where the script's writes go. It is removed afterwards.
  bool saves_batch = false;
  path state_file;
  bool debugs = false;      // The last step is then not observed,
  int debugger_input = -1;  // and the replica that has this makes it under pdb.
};

/// One replica's share in making steps again, in a process of its own that leaves no trace. The process stays for as
/// long as this object, since the other replicas may still need it.
class step_replay {
public:
  /// It begins at `setup.held`, if there is one.
  step_replay(const script_host& beside, job_setup setup, replay_wishes wishes);
  step_replay(const step_replay&) = delete;
  step_replay& operator=(const step_replay&) = delete;
  ~step_replay();

  /// Whatever goes wrong is part of the findings.
  step_findings run();
  const std::vector<step_outcome>& outcomes() const { return outcomes_; }

private:
  void start(int pass);
  /// Observes the steps from `first_watched` on, up to the first that is bad. Returns whether that comes too late.
  bool make_steps(step_number first_watched);
  void make_until(step_number until);
  json await_unless_hung();
  json await_answer();
  frames::examined examine_next();

  script_host host_;
  job_setup setup_;
  replay_wishes wishes_;
  descriptor nowhere_;
  std::unique_ptr<script_process> process_;
  step_number step_ = 0;
  std::vector<step_outcome> outcomes_;
  step_findings findings_;
};

/// A replay on a thread of its own, which reports what it finds, within `recovery.autopsy_secs`.
class autopsy {
public:
  autopsy(const script_host& beside, const job_setup& trainer, const examine_step& order, const held_slot& held,
          const checkpoint_opener& open);
  autopsy(const autopsy&) = delete;
  autopsy& operator=(const autopsy&) = delete;
  ~autopsy() { is_called_off_ = true; }

private:
  std::atomic<bool> is_called_off_ = false;
  std::optional<step_replay> replay_;
  std::jthread thread_;
};

}  // namespace troupe
