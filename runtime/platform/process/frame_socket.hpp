#pragma once

#include <span>

#include "messages/json.hpp"
#include "runtime/core/base/descriptor.hpp"

namespace troupe {

/// Frames of JSON, each behind its length, to and from a Python process. See docs/script-protocol.md.
class frame_socket {
public:
  frame_socket() = default;
  explicit frame_socket(descriptor socket) : socket_{std::move(socket)} {}

  int get() const { return socket_.get(); }

  /// If the other side has gone, `receive` is what says so.
  void send(const json& frame, std::span<const int> descriptors = {}) const;
  /// Waits. None if the other side has gone. Throws `job_error` for anything but an object with a `type`.
  std::optional<json> receive() const;

private:
  bool read(std::span<char> into) const;

  descriptor socket_;
};

/// For a frame that troupe's package would not have sent.
[[noreturn]] void refuse_frame(const std::string& cause);

}  // namespace troupe
