#pragma once

#include <cstdio>
#include <cstdlib>

#include "runtime/core/base/errors.hpp"
#include "runtime/platform/process/console.hpp"
#include "runtime/platform/process/memory_advice.hpp"

namespace troupe {

inline constexpr int exit_done = 0;
inline constexpr int exit_failed = 1;
inline constexpr int exit_bad_input = 2;
inline constexpr int exit_not_exact = 3;
inline constexpr int exit_store_is_behind = 4;
inline constexpr int exit_overtaken = 5;

inline int exit_for_signal(int number) { return 128 + number; }

inline int report_error(const std::exception& error) {
  print_line("error: " + with_memory_advice(error.what()));
  const failure_kind kind = kind_of(error);
  return kind == failure_kind::bad_input || kind == failure_kind::misuse ? exit_bad_input : exit_failed;
}

/// Without destructors: CAF's waits for every actor and peer, and Python cannot be shut down under LibTorch.
[[noreturn]] inline void exit_now(int status) {
  finish_printing();
  std::fflush(nullptr);
  std::_Exit(status);
}

/// Without even waiting for output, which may be stuck.
[[noreturn]] inline void exit_on_signal(int number) { std::_Exit(exit_for_signal(number)); }

}  // namespace troupe
