#pragma once

#include <functional>
#include <variant>

#include "messages/replicas.hpp"

namespace troupe {

using job_report = std::variant<job_ready, training_progress, training_paused, training_ended, checkpoint_written,
                                loss_out_of_bounds, eval_started, eval_done, decode_done, job_failed, job_stopped,
                                rendezvous_entry, job_spawned, job_warning, job_busy, result_wanted, training_finished,
                                replica_order, write_share, replica_answer, share_written, replica_beat, files_used,
                                job_inexact, last_step_moved, phase_reached, kernel_missing, step_examined, job_stacks>;
using report_sink = std::function<void(job_report)>;

/// Fills in the sender's rank, and returns whether to send the report. Rank 0 speaks for a job. The others only find
/// each other and say why they failed, unless they are `in_crew`: a script's, with processes and state of their own.
bool sign_report(job_report& report, int rank, bool in_crew);

}  // namespace troupe
