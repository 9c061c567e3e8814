#pragma once

#include "tests/support/world.hpp"

namespace troupe::testing {

/// What a run came to, in a form that can be compared with another run's: outcomes, steps, bests, results, and a
/// checksum of every file that does not hold times.
using run_digest = std::vector<std::string>;

/// The lines that only one of the two has.
run_digest differences(run_digest one, run_digest other);

struct audit {
  run_digest digest;
  std::vector<std::string> faults;
};

/// Checks a finished run against the rules, with bookkeeping of its own rather than troupe's: each checkpoint has
/// exactly one result from each job, the best was never removed, budgets held, and the disk has what the journal says.
/// `damaged` are the checkpoint files that the test has spoilt.
audit audit_run(memory_file_system& disk, const std::set<std::string>& damaged = {});

}  // namespace troupe::testing
