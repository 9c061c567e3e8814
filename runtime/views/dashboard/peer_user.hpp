#pragma once

#include <sys/types.h>

#include <optional>

namespace troupe {

/// The user whose process has the other end of a connection on loopback. None if the kernel does not say.
std::optional<uid_t> peer_user(int socket);

}  // namespace troupe
