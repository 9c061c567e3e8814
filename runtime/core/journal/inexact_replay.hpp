#pragma once

#include <fmt/format.h>

#include "messages/jobs.hpp"

namespace troupe {

/// A step has been made again, and has given another loss or had another batch.
inline job_inexact inexact_replay(const attempt_id& attempt, const events::replay_differs& losses, bool batch_differs) {
  const char* accept = "; `troupe verify` looks for the cause, and exact=False accepts it";
  events::not_exact finding{attempt.job, losses.step, inexact_cause::replay};
  if (batch_differs) {
    finding.name = "the batch";
    finding.text = "made again, the step had another batch";
    finding.fix = std::string{"let the data depend only on its epoch and on the seeds"} + accept;
  } else {
    finding.name = "the loss";
    finding.text = fmt::format("made again, the step gave a loss of {}, and it was {}", losses.now, losses.was);
    finding.fix = std::string{"keep the clock, other processes and objects written in C out of the step"} + accept;
  }
  return {attempt, finding, batch_differs ? std::nullopt : std::optional{losses}};
}

}  // namespace troupe
