// Autopsies and stacks, in words.
#pragma once

#include "messages/findings.hpp"

namespace troupe {

/// Of all replicas' findings, those that say most. The others have mostly only suffered from these.
std::vector<step_findings> worth_telling(std::vector<step_findings> by_rank);

/// Whether the data itself holds a value that is not finite.
bool is_in_rows(const step_findings& found);

/// "row 4412 holds NaN in input 0". Empty if nothing was found.
std::string cause_in(const std::vector<step_findings>& autopsy);
/// All the rest, a line for each thing. `bad_step` is where the trouble was noticed.
std::vector<std::string> autopsy_lines(const std::vector<step_findings>& autopsy, step_number bad_step);

/// "at train.py:31", for the process that is most likely to blame. Empty if none stood in the user's code.
std::string cause_in(const std::vector<process_stack>& stacks);
/// A line for each place at which some of the processes stood.
std::vector<std::string> stack_lines(const std::vector<process_stack>& stacks);
/// Every frame of every process.
std::string whole_stacks(const std::vector<process_stack>& stacks);

}  // namespace troupe
