#pragma once

#include <optional>
#include <source_location>
#include <stdexcept>
#include <string>
#include <variant>

#include "messages/vocabulary.hpp"

namespace troupe {

/// A dotted key of the config, such as "data.train".
struct config_key {
  std::string text;
};

/// The user's config, data or command is wrong. Exit status 2.
class input_error : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
  input_error(const std::string& where, const std::string& what, const std::string& fix)
      : std::runtime_error{where + ": " + what + "\n  fix: " + fix} {}
  /// For code that knows the key but not its line, which the command adds.
  input_error(const config_key& key, const std::string& what, const std::string& fix)
      : input_error{key.text, what, fix} {
    key_ = key.text;
  }

  const std::string& key() const { return key_; }

private:
  std::string key_;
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

/// A failure whose kind the thrower knows.
class job_error : public std::runtime_error {
public:
  job_error(failure_kind kind, const std::string& text) : std::runtime_error{text}, kind_{kind} {}
  failure_kind kind() const { return kind_; }

private:
  failure_kind kind_;
};

/// A bug in troupe. Exit status 1, and nothing is retried.
class internal_error : public std::logic_error {
public:
  using std::logic_error::logic_error;
};

/// An assertion that stays in release builds.
inline void ensure(bool holds, const char* invariant, std::source_location where = std::source_location::current()) {
  if (holds) return;
  const std::string file = where.file_name();
  throw internal_error{file.substr(file.rfind('/') + 1) + ":" + std::to_string(where.line()) + ": expected that " +
                       invariant};
}

/// Removes an entry that has to be there.
template <class Map>
auto take_entry(Map& map, const typename Map::key_type& key,
                std::source_location where = std::source_location::current()) {
  auto entry = map.extract(key);
  ensure(!entry.empty(), "the entry to take is there", where);
  return std::move(entry.mapped());
}

/// Whether this is how the standard library reports a programmer's slip.
inline bool is_slip(const std::exception& error) {
  return dynamic_cast<const std::logic_error*>(&error) != nullptr ||
         dynamic_cast<const std::bad_optional_access*>(&error) != nullptr ||
         dynamic_cast<const std::bad_variant_access*>(&error) != nullptr;
}

/// Calls code that may be the user's, whose slips are the task's errors and not troupe's.
template <class Call>
auto call_task(Call call) {
  try {
    return call();
  } catch (const internal_error&) {
    throw;
  } catch (const std::exception& error) {
    if (is_slip(error)) throw std::runtime_error{error.what()};
    throw;
  }
}

inline std::string key_of(const std::exception& error) {
  const auto* input = dynamic_cast<const input_error*>(&error);
  return input != nullptr ? input->key() : "";
}

inline failure_kind kind_of(const std::exception& error) {
  if (const auto* known = dynamic_cast<const job_error*>(&error)) return known->kind();
  if (dynamic_cast<const input_error*>(&error) != nullptr) return failure_kind::bad_input;
  if (dynamic_cast<const storage_error*>(&error) != nullptr) return failure_kind::storage;
  if (dynamic_cast<const damaged_file*>(&error) != nullptr) return failure_kind::damaged_checkpoint;
  if (dynamic_cast<const link_error*>(&error) != nullptr) return failure_kind::lost_peer;
  return is_slip(error) ? failure_kind::internal : failure_kind::task_error;
}

}  // namespace troupe
