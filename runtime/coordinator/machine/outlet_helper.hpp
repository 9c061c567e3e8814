#pragma once

#include <mutex>

#include "runtime/coordinator/machine/outlet_frames.hpp"
#include "runtime/core/base/clock.hpp"
#include "runtime/core/config/trial_config.hpp"

namespace troupe {

/// A store, a tracker or whatever takes notices has refused something, or has not answered.
class outlet_error : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

struct python_choice {
  std::string program;
  std::map<std::string, std::string> environment;

  static python_choice usual();
  /// A script's own, with its variables.
  static python_choice of(const trial_config& config);
};

/// A Python process that calls a library for the coordinator. It starts when it is asked, and again if it has ended.
class outlet_helper {
public:
  explicit outlet_helper(python_choice python) : python_{std::move(python)} {}
  outlet_helper(const outlet_helper&) = delete;
  outlet_helper& operator=(const outlet_helper&) = delete;
  ~outlet_helper() { end(); }

  /// Several threads may ask at once. Throws `outlet_error`.
  template <class Frame>
  frames::outlet_done ask(const Frame& request, double patience_secs, int content = -1) {
    return exchange([&](std::span<const int> descriptors) { socket_.send(request, descriptors); }, patience_secs,
                    content);
  }

  /// Whatever is being asked then fails.
  void end();

private:
  frames::outlet_done exchange(const std::function<void(std::span<const int>)>& send, double patience_secs,
                               int content);
  void start();

  python_choice python_;
  std::mutex mutex_;
  pid_t pid_ = 0;
  frame_socket socket_;
};

}  // namespace troupe
