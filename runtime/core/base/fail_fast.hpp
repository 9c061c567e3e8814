// A bug must not leave a run hanging. The journal is the state, so ending at once is as safe as being killed.
#pragma once

#include <exception>
#include <functional>
#include <string>
#include <string_view>

namespace troupe {

/// One set for each process, filled in before its threads start.
struct fault_hooks {
  /// Ends the process, or in a simulation the simulated one. The default prints the text and exits with status 1.
  std::function<void(const std::string& text)> on_fault;
  /// Tests throw from this.
  std::function<void(std::string_view actor)> before_message;
};

fault_hooks& process_fault_hooks();

/// With TROUPE_THROW_IN=NAME in the environment, the actor of that name throws at its first message.
void plant_fault_for_tests();

/// Call while handling an exception that nobody has an answer to.
void fail_fast(std::string_view where);

template <class Work>
void or_fail_fast(std::string_view where, Work work) {
  try {
    work();
  } catch (...) {
    fail_fast(where);
  }
}

}  // namespace troupe
