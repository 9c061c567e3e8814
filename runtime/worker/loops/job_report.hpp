#pragma once

#include <functional>
#include <variant>

#include "messages/jobs.hpp"

namespace troupe {

using job_report = std::variant<job_ready, training_progress, training_paused, training_ended, checkpoint_written,
                                loss_out_of_bounds, eval_started, eval_done, decode_done, job_failed, job_stopped,
                                rendezvous_entry, job_spawned, job_warning, job_busy, result_wanted, training_finished>;
using report_sink = std::function<void(job_report)>;

}  // namespace troupe
