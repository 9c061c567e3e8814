// Who listens to what. Every handle in troupe is one of these types.
#pragma once

#include <caf/actor_system_config.hpp>
#include <caf/error.hpp>
#include <caf/meta/type_name.hpp>
#include <caf/sec.hpp>
#include <caf/typed_actor.hpp>

#include "messages/wire.hpp"

namespace troupe {

template <message Message, class... Handles>
using hears = caf::reacts_to<Message, Handles...>;

// -- Roles that several actors play -----------------------------------------------------------------------------------

/// Hears from running jobs: a supervisor.
using job_listener_actor = caf::typed_actor<
    hears<job_ready>, hears<job_alive>, hears<training_progress>, hears<training_paused>, hears<training_ended>,
    hears<checkpoint_written>, hears<loss_out_of_bounds>, hears<eval_started>, hears<eval_done>, hears<decode_done>,
    hears<job_failed>, hears<job_stopped>, hears<rendezvous_entry>, hears<job_spawned>, hears<job_warning>,
    hears<job_inexact>, hears<last_step_moved>, hears<job_busy>, hears<result_wanted>, hears<training_finished>,
    hears<replica_order>, hears<write_share>, hears<replica_answer>, hears<share_written>, hears<replica_beat>,
    hears<files_used>, hears<phase_reached>, hears<kernel_missing>, hears<step_examined>, hears<job_stacks>>;

/// Hears how an inspection went: the inspector.
using inspection_listener_actor = caf::typed_actor<hears<task_inspected>, hears<job_alive>, hears<job_failed>>;

using commit_listener_actor = caf::typed_actor<hears<committed>>;
using export_listener_actor = caf::typed_actor<hears<export_done>, hears<export_failed>>;
using verdict_listener_actor = caf::typed_actor<hears<result_accepted>, hears<stop_trial>>;
using rung_listener_actor = caf::typed_actor<hears<rung_verdict>>;
using abort_listener_actor = caf::typed_actor<hears<abort_run>>;

// -- In a worker process ----------------------------------------------------------------------------------------------

/// The process's front door: starts a job's actors, passes commands on to them, and sends their heartbeat.
using worker_actor =
    caf::typed_actor<hears<start_job, job_listener_actor>, hears<inspect_task, inspection_listener_actor>,
                     hears<train_until>, hears<roll_back>, hears<save_resume_checkpoint>, hears<checkpoint_saved>,
                     hears<stop_job>, hears<result_given>, hears<park_trainer>, hears<finish_training>,
                     hears<rendezvous_entry>, hears<replica_order>, hears<write_share>, hears<replica_answer>,
                     hears<share_written>, hears<examine_step>, hears<wake_up>>;

/// Trains on the compute thread, and is always free to hear `stop_job`.
using trainer_actor =
    caf::typed_actor<hears<train_until>, hears<roll_back>, hears<save_resume_checkpoint>, hears<stop_job>,
                     hears<snapshot_released>, hears<checkpoint_saved>, hears<result_given>, hears<park_trainer>,
                     hears<finish_training>, hears<replica_answer>, hears<examine_step>>;

/// A script's replica other than rank 0: obeys that one, and writes its own share of each checkpoint.
using follower_actor = caf::typed_actor<hears<replica_order>, hears<write_share>, hears<result_given>, hears<stop_job>,
                                        hears<examine_step>>;

/// Checks and writes the trainer's snapshot on the disk thread, and waits for its followers' shares.
using checkpointer_actor = caf::typed_actor<hears<save_checkpoint, trainer_actor>, hears<share_written>>;

/// An evaler or a decoder: turns each checkpoint that it is handed into one result.
using scorer_actor = caf::typed_actor<hears<checkpoint_saved>, hears<stop_job>>;

// -- In the coordinator -----------------------------------------------------------------------------------------------

using employer_actor = caf::typed_actor<hears<worker_awaited>, hears<worker_hired, worker_actor>,
                                        hears<worker_recalled>, hears<worker_gone>>;

/// Starts worker processes on the nodes, lends them out, and keeps them warm in between.
using worker_pool_actor =
    caf::typed_actor<hears<warm_up_workers>, hears<hire_worker, employer_actor>, hears<release_worker>,
                     hears<worker_connected, worker_actor>, hears<worker_broke>, hears<process_exited>,
                     hears<node_joined>, hears<node_leaving>, hears<node_lost>, hears<dismiss_idle_workers>,
                     hears<trial_finished>>;

/// Has a worker load a config's data and model before anything is written.
using inspector_actor = employer_actor::extend_with<inspection_listener_actor>::extend<hears<wake_up>>;

/// The only writer of the journal, and the only one to rename a checkpoint into place or remove it.
using recorder_actor = caf::typed_actor<hears<commit, commit_listener_actor, abort_listener_actor>>;

/// Says for each result of the objective whether more training is pointless.
using early_stopper_actor = caf::typed_actor<hears<judge_result, verdict_listener_actor>>;

/// Copies weights out of checkpoints.
using exporter_actor =
    caf::typed_actor<hears<export_checkpoint, export_listener_actor>, hears<export_winner, export_listener_actor>>;

/// Owns one trial: its jobs, rollbacks, restarts, leases and end.
using supervisor_actor = job_listener_actor::extend_with<employer_actor, commit_listener_actor, export_listener_actor,
                                                         verdict_listener_actor,
                                                         rung_listener_actor>::extend<hears<interrupt>, hears<wake_up>>;

/// Owns the run: hands slots to trials, prunes at rungs, and picks the winner.
using scheduler_actor =
    caf::typed_actor<hears<start_run>, hears<interrupt>, hears<judge_rung, rung_listener_actor>, hears<trial_finished>,
                     hears<slots_offered>, hears<values_chosen>, hears<node_joined>,
                     hears<node_lost>>::extend_with<abort_listener_actor, commit_listener_actor, export_listener_actor>;

/// Every process calls this: CAF delivers a type that either side has not registered as an empty message.
void register_messages(caf::actor_system_config& config);

template <class Inspector, message Message>
typename Inspector::result_type inspect(Inspector& inspector, Message& value) {
  if constexpr (std::is_void_v<typename Inspector::result_type>) {
    std::string text = describe(value);
    inspector(text);
  } else if constexpr (Inspector::writes_state) {
    std::string bytes;
    if (auto problem = inspector(bytes)) return problem;
    return decode(bytes, value) ? caf::error{} : caf::make_error(caf::sec::invalid_argument);
  } else {
    std::string bytes = encode(value);
    return inspector(bytes);
  }
}

}  // namespace troupe
