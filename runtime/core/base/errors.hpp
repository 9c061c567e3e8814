#pragma once

#include <stdexcept>
#include <string>

#include "messages/vocabulary.hpp"

namespace troupe {

/// The user's config, data or command is wrong. Exit status 2.
class input_error : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
  input_error(const std::string& where, const std::string& what, const std::string& fix)
      : std::runtime_error{where + ": " + what + "\n  fix: " + fix} {}
};

/// The disk refused something. Exit status 1.
class storage_error : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// The text of a failed write, with how much room it takes.
inline std::string with_bytes_needed(const storage_error& error, std::int64_t bytes) {
  return error.what() + (" (" + std::to_string(bytes) + " bytes needed)");
}

/// A file that troupe wrote is missing, or is no longer what was written.
class damaged_file : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// A connection to another of the run's processes failed.
class link_error : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

inline failure_kind kind_of(const std::exception& error) {
  if (dynamic_cast<const input_error*>(&error) != nullptr) return failure_kind::bad_input;
  if (dynamic_cast<const storage_error*>(&error) != nullptr) return failure_kind::storage;
  if (dynamic_cast<const damaged_file*>(&error) != nullptr) return failure_kind::damaged_checkpoint;
  if (dynamic_cast<const link_error*>(&error) != nullptr) return failure_kind::lost_peer;
  return failure_kind::task_error;
}

}  // namespace troupe
