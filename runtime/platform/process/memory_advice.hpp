// Running out of memory takes many forms, and few of them say what to do.
#pragma once

#include <string>

namespace troupe {

/// What a failure says, and if that is a lack of memory, which limit holds here and a fix.
std::string with_memory_advice(std::string failure);

/// Only kills after the first call count for `memory_advice_for_death`.
void start_counting_memory_kills();

/// To follow "was killed by SIGKILL" or "exited with status 127", where the signal is 0. Empty unless memory is a
/// likely cause.
std::string memory_advice_for_death(int signal_number);

}  // namespace troupe
