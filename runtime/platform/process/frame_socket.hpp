// Frames of JSON, each behind its length, to and from a Python process. Each is a struct in `frames`, whose name is its
// `type`. See docs/development/script-protocol.md.
#pragma once

#include <span>

#include "messages/json.hpp"
#include "runtime/core/base/descriptor.hpp"

namespace troupe {

/// For a frame that troupe's package would not have sent.
[[noreturn]] void refuse_frame(const std::string& cause);

namespace frames {

template <class Frame>
bool is(const json& frame) {
  return frame.at("type").get_ref<const std::string&>() == type_name<Frame>();
}

/// Throws `job_error` unless it is such a frame.
template <class Frame>
Frame read(const json& frame) {
  if (!is<Frame>(frame))
    refuse_frame("it is `" + frame.at("type").get<std::string>() + "`, and `" + std::string{type_name<Frame>()} +
                 "` was due");
  try {
    return json_as<Frame>(frame);
  } catch (const std::exception& error) {
    refuse_frame(error.what());
  }
}

template <class Frame>
json written(const Frame& frame) {
  json fields = as_json(frame);
  fields["type"] = type_name<Frame>();
  return fields;
}

}  // namespace frames

class frame_socket {
public:
  frame_socket() = default;
  explicit frame_socket(descriptor socket) : socket_{std::move(socket)} {}

  int get() const { return socket_.get(); }
  /// If the other side has gone, `receive` is what says so.
  template <class Frame>
  void send(const Frame& frame, std::span<const int> descriptors = {}) const {
    send_text(to_text(frames::written(frame)), descriptors);
  }
  /// Waits. None if the other side has gone. Throws `job_error` for anything but an object with a `type`.
  std::optional<json> receive() const;
  /// Whether there is a frame, or the other side has gone, within that time.
  bool is_readable(int milliseconds = 0) const;

private:
  void send_text(std::string bytes, std::span<const int> descriptors) const;
  bool read(std::span<char> into) const;

  descriptor socket_;
};

/// The descriptors go with the first byte. Returns whether the other side is still there.
bool send_bytes(int socket, std::string bytes, std::span<const int> descriptors);
/// Waits for one byte. Empty if no descriptor has come with that.
descriptor receive_descriptor(int socket);

}  // namespace troupe
