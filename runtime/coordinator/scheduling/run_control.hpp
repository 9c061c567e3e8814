// What the scheduler decides. As with `trial_control`, a message changes what is known, and leaves orders.
#pragma once

#include "runtime/coordinator/scheduling/trial_queue.hpp"

namespace troupe {

struct start_trial {
  trial_plan plan;
  trial_state state;
};

/// For every trial that is running: have it save and stop, or end it at once.
struct interrupt_trials {};
struct kill_trials {};

struct ask_for_slots {
  trial_id trial = 0;
  int slots = 0;
};

struct release_slots {
  trial_id trial = 0;
};

/// Each `commit` is answered by `committed` or `abort_run`. Nothing follows `run_finished`.
using run_order = std::variant<commit, start_trial, interrupt_trials, kill_trials, ask_for_slots, release_slots,
                               search_request, dismiss_idle_workers, export_winner, run_finished>;

class run_control {
public:
  /// With `is_queued`, each trial's slots have to be asked for.
  run_control(const run_plan& plan, run_state state, bool is_queued)
      : plan_{plan}, queue_{plan, std::move(state)}, is_queued_{is_queued} {}

  void on(const start_run& /*request*/) { fill_slots(); }
  void on(const interrupt& request);
  void on(const trial_finished& finished);
  void on(const slots_offered& offer);
  void on(const values_chosen& chosen);
  void on(const node_joined& joined) { on_node(joined.offer); }
  void on(const node_lost& lost) { on_node(lost.loss); }
  void on(const export_done& /*done*/) { record_end(); }
  void on(const export_failed& failure) { on(abort_run{failure.text}); }
  void on(const abort_run& request);
  void on(const committed& done);

  rung_verdict judge(const judge_rung& request) {
    return {request.result, queue_.promotes(request.trial, request.result)};
  }

  /// Call after every message.
  std::vector<run_order> take_orders() { return std::exchange(orders_, {}); }

private:
  /// While `closing`, trials have been told to stop. While `exporting`, the outcome is known.
  enum class phase { running, closing, exporting, ending };

  template <class Change>
  void on_node(const Change& change) {
    if (phase_ >= phase::exporting) return;
    record({{change}});
    queue_.on_node(change);
    fill_slots();
  }

  void fill_slots();
  bool has_slots(trial_id id);
  bool has_values();
  void start(trial_id id);
  void end_trial(const trial_finished& finished);
  void conclude();
  void record(std::vector<event> facts);
  void record_end();

  const run_plan& plan_;
  trial_queue queue_;
  bool is_queued_;
  phase phase_ = phase::running;
  events::run_ended conclusion_;
  // What the upcoming trial is waiting for.
  std::optional<trial_id> asked_for_;
  slots_offered offer_;
  bool searching_ = false;
  int uncommitted_ = 0;
  std::vector<run_order> orders_;
};

}  // namespace troupe
