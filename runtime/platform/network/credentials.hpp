// Each run has a certificate authority of its own. It signs one certificate that can only be a server, the
// coordinator's, and one that can only be a client, the nodes'. Its key is then thrown away.
#pragma once

#include "runtime/core/base/file_system.hpp"

namespace troupe {

/// Raised whenever the coordinator and a node of another release could misunderstand each other.
inline constexpr int protocol_version = 3;
inline constexpr int join_format = 1;

/// join.toml, and the coordinator's own coordinator.toml. The certificates and the key are PEM.
struct credentials {
  int format = join_format;
  std::string address;
  std::string authority;
  std::string certificate;
  std::string key;

  /// Throws `input_error`.
  static credentials load(const path& file);
  /// Readable by its owner alone, and replaced atomically.
  void save(const path& file) const;
};

struct run_credentials {
  credentials coordinator;
  credentials nodes;

  /// Those of the run directory, or new ones if it has none.
  static run_credentials load_or_make(const path& run_directory);
};

/// 128 random bits, in hexadecimal.
std::string random_token();

}  // namespace troupe
