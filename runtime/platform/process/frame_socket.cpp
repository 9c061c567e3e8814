#include "runtime/platform/process/frame_socket.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>

#include <cstring>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

constexpr std::uint32_t longest_script_frame = 64 << 20;

constexpr std::size_t most_descriptors = 5;

}  // namespace

void refuse_frame(const std::string& cause) {
  throw job_error{failure_kind::misuse,
                  "the script's process sent a message that troupe cannot read: " + printable(abridged(cause, 300)) +
                      "\n  fix: do not write to, or close, descriptors that the script has not opened"};
}

bool send_bytes(int socket, std::string bytes, std::span<const int> descriptors) {
  ensure(descriptors.size() <= most_descriptors, "a frame carries few descriptors");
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
    const ssize_t sent = ::sendmsg(socket, &message, MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    if (sent > 0) done += static_cast<std::size_t>(sent);
  }
  return true;
}

descriptor receive_descriptor(int socket) {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
  int number = -1;
  if (::recvmsg(socket, &message, MSG_CMSG_CLOEXEC) == 1)
    if (const cmsghdr* header = CMSG_FIRSTHDR(&message)) std::memcpy(&number, CMSG_DATA(header), sizeof number);
  return descriptor{number};
}

void frame_socket::send_text(std::string bytes, std::span<const int> descriptors) const {
  const auto length = static_cast<std::uint32_t>(bytes.size());
  bytes.insert(0, reinterpret_cast<const char*>(&length), sizeof length);
  send_bytes(socket_.get(), std::move(bytes), descriptors);
}

bool frame_socket::is_readable(int milliseconds) const {
  pollfd watched{.fd = socket_.get(), .events = POLLIN};
  return ::poll(&watched, 1, milliseconds) > 0;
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
