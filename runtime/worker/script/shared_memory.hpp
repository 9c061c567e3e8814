#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <span>

#include "messages/vocabulary.hpp"
#include "runtime/core/base/descriptor.hpp"

namespace troupe {

/// Memory with no name, which the worker owns and a script's process gets a descriptor of. The kernel frees it with the
/// last of them, so nothing is left behind by a kill. It cannot shrink, so a script cannot take mapped pages away.
class shared_memory {
public:
  shared_memory(const char* name, std::size_t bytes);

  int get() const { return file_.get(); }

  struct mapping {
    std::span<char> data;
    std::shared_ptr<void> owner;
  };

  /// The first `bytes`, or none if it is not that large.
  std::optional<mapping> map(std::size_t bytes);

private:
  descriptor file_;
  mapping mapped_;
};

/// What a step leaves of itself.
struct step_digest {
  std::atomic<step_number> step;  // It is written last.
  std::int64_t batch;
  double loss;  // The sum of all that it has logged as losses, or NaN until those are read.
};

/// What a script's main thread is found to be doing, where that changes what its CPU time means.
enum class occupation : std::int64_t { usual, compiling, spinning };

/// What the worker and a script tell each other without a message.
struct control_page {
  std::atomic<std::int64_t> step;
  std::atomic<std::int64_t> pause;
  std::atomic<std::int64_t> loading;
  std::atomic<std::int64_t> position;
  std::atomic<std::int64_t> pulse;
  std::atomic<occupation> doing;
  std::array<step_digest, 1024> digests;  // A ring, by step. No range of steps is longer.
};

}  // namespace troupe
