// An idle OpenMP thread spins, or sleeps. On a calm machine, sleeping halves the speed of a small model. On a crowded
// one, a thread that spins holds the very core that the awaited thread needs, and training is ten times as slow.
#pragma once

#include <sys/types.h>

#include <istream>
#include <map>
#include <set>
#include <string>

#include "runtime/core/base/clock.hpp"

namespace troupe {

/// The variables that keep the spin short, unless the user has a policy of their own.
std::map<std::string, std::string> spinning_limits();
/// Call before LibTorch runs.
void limit_spinning();
/// For the threads that work for the calling one. GNU's OpenMP cannot be told, and keeps its limit.
void let_threads_spin(bool may_spin);

/// How long those cores have worked, from the text of /proc/stat. Work at a lower priority, such as an evaler's, gives
/// way by itself, and counts only `with_niced`.
double busy_ticks_in(std::istream& statistics, const std::set<int>& cores, bool with_niced);

/// Tells whether other processes leave one fewer cores than it has threads.
class crowd_meter {
public:
  /// It looks at most twice a second, and in between gives its last answer. The process 0 is this one.
  bool is_crowded(pid_t process, std::int64_t threads);

private:
  std::optional<instant> looked_at_;
  double others_secs_ = 0;
  double crowded_secs_ = 0;
};

}  // namespace troupe
