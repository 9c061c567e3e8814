#include "runtime/platform/process/frame_socket.hpp"

#include <fmt/format.h>
#include <sys/socket.h>

#include <cstring>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

constexpr std::uint32_t longest_script_frame = 64 << 20;

constexpr std::size_t most_descriptors = 4;

}  // namespace

void refuse_frame(const std::string& cause) {
  throw job_error{failure_kind::misuse,
                  "the script's process sent a message that troupe cannot read: " + printable(abridged(cause, 300)) +
                      "\n  fix: do not write to, or close, descriptors that the script has not opened"};
}

void frame_socket::send(const json& frame, std::span<const int> descriptors) const {
  ensure(descriptors.size() <= most_descriptors, "a frame carries few descriptors");
  std::string bytes = to_text(frame);
  const auto length = static_cast<std::uint32_t>(bytes.size());
  bytes.insert(0, reinterpret_cast<const char*>(&length), sizeof length);
  alignas(cmsghdr) std::array<char, CMSG_SPACE(most_descriptors * sizeof(int))> control{};
  for (std::size_t done = 0; done < bytes.size();) {
    iovec rest{bytes.data() + done, bytes.size() - done};
    msghdr message{.msg_iov = &rest, .msg_iovlen = 1};
    if (done == 0 && !descriptors.empty()) {
      message.msg_control = control.data();
      message.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
      cmsghdr* header = CMSG_FIRSTHDR(&message);
      header->cmsg_len = CMSG_LEN(descriptors.size_bytes());
      header->cmsg_level = SOL_SOCKET;
      header->cmsg_type = SCM_RIGHTS;
      std::memcpy(CMSG_DATA(header), descriptors.data(), descriptors.size_bytes());
    }
    const ssize_t sent = ::sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;
    if (sent > 0) done += static_cast<std::size_t>(sent);
  }
}

bool frame_socket::read(std::span<char> into) const {
  while (!into.empty()) {
    const ssize_t got = ::read(socket_.get(), into.data(), into.size());
    if (got == 0 || (got < 0 && errno != EINTR)) return false;
    if (got > 0) into = into.subspan(static_cast<std::size_t>(got));
  }
  return true;
}

std::optional<json> frame_socket::receive() const {
  std::uint32_t length = 0;
  if (!read({reinterpret_cast<char*>(&length), sizeof length})) return std::nullopt;
  if (length > longest_script_frame) refuse_frame(fmt::format("it claims {} bytes", length));
  std::string text(length, '\0');
  if (!read(text)) return std::nullopt;

  json frame = json::parse(text, nullptr, false);
  if (!frame.is_object() || !frame.contains("type") || !frame["type"].is_string()) refuse_frame(text);
  return frame;
}

}  // namespace troupe
