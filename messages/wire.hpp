// How messages cross between processes. CAF 0.17 garbles NaN, infinities and denormals, and knows no std::optional or
// std::variant, so it is handed each message as CBOR.
#pragma once

#include <tuple>

#include "messages/coordination.hpp"
#include "messages/replicas.hpp"

namespace troupe {

template <class... Types>
struct type_list {};

/// Every message. The interfaces refuse to compile with one that is missing here.
using message_types =
    type_list<replica_order, write_share, replica_answer, share_written, replica_beat, start_job, train_until,
              roll_back, save_resume_checkpoint, checkpoint_saved, stop_job, job_ready, job_alive, training_progress,
              training_paused, checkpoint_written, loss_out_of_bounds, eval_started, eval_done, decode_done, job_failed,
              job_stopped, save_checkpoint, snapshot_released, inspect_task, task_inspected, wake_up, warm_up_workers,
              hire_worker, worker_awaited, node_joined, node_lost, rendezvous_entry, worker_hired, release_worker,
              worker_gone, worker_connected, process_exited, commit, committed, judge_result, result_accepted,
              stop_trial, judge_rung, rung_verdict, export_checkpoint, export_winner, export_done, export_failed,
              start_run, interrupt, abort_run, trial_finished, training_ended, worker_broke, result_given, park_trainer,
              finish_training, job_spawned, job_warning, job_inexact, last_step_moved, job_busy, result_wanted,
              training_finished, node_leaving, worker_recalled, dismiss_idle_workers, slots_offered, values_chosen,
              files_used, phase_reached, kernel_missing, examine_step, step_examined, job_stacks>;

/// The position of T in a list, or the length of the list.
template <class T, class... Types>
constexpr std::size_t position_in(type_list<Types...> /*list*/) {
  std::size_t position = 0;
  static_cast<void>(((std::is_same_v<T, Types> || (++position, false)) || ...));
  return position;
}

template <class T>
concept message = position_in<T>(message_types{}) < position_in<void>(message_types{});

/// One message type's conversions, with the type erased so that they are compiled once.
struct wire_codec {
  std::string (*encode)(const void* value);
  bool (*decode)(const std::string& bytes, void* value);
  std::string (*describe)(const void* value);
};

const wire_codec& codec_at(std::size_t position);

template <message Message>
std::string encode(const Message& value) {
  return codec_at(position_in<Message>(message_types{})).encode(&value);
}

template <message Message>
bool decode(const std::string& bytes, Message& value) {
  return codec_at(position_in<Message>(message_types{})).decode(bytes, &value);
}

/// The message's name and its fields as JSON.
template <message Message>
std::string describe(const Message& value) {
  return codec_at(position_in<Message>(message_types{})).describe(&value);
}

}  // namespace troupe
