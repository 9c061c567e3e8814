#include "runtime/views/dashboard/peer_user.hpp"

#include <fmt/format.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <fstream>
#include <sstream>
#include <string>

namespace troupe {

std::optional<uid_t> peer_user(int socket) {
  sockaddr_in own{};
  sockaddr_in peer{};
  socklen_t size = sizeof own;
  if (::getsockname(socket, reinterpret_cast<sockaddr*>(&own), &size) != 0 ||
      ::getpeername(socket, reinterpret_cast<sockaddr*>(&peer), &size) != 0)
    return std::nullopt;
  // A client's IPv6 socket has the same address behind a prefix.
  for (const auto& [table, prefix] : {std::pair{"/proc/net/tcp", std::string{}},
                                      std::pair{"/proc/net/tcp6", fmt::format("{:024X}", htonl(0xFFFF))}}) {
    const std::string ends = fmt::format(": {0}{1:08X}:{2:04X} {0}{3:08X}:{4:04X} ", prefix, peer.sin_addr.s_addr,
                                         ntohs(peer.sin_port), own.sin_addr.s_addr, ntohs(own.sin_port));
    std::ifstream rows{table};
    for (std::string row; std::getline(rows, row);) {
      const std::size_t at = row.find(ends);
      if (at == std::string::npos) continue;
      std::string skipped;
      uid_t user = 0;
      std::uint64_t inode = 0;
      std::istringstream{row.substr(at + ends.size())} >> skipped >> skipped >> skipped >> skipped >> user >> skipped >>
          inode;
      // A socket that has been closed is listed as root's.
      if (inode != 0) return user;
    }
  }
  return std::nullopt;
}

}  // namespace troupe
