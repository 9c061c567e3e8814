// All that a run is continued from goes through this interface, so tests can fail it or cut its power anywhere.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

using path = std::filesystem::path;

class writable_file {
public:
  virtual ~writable_file() = default;
  virtual void append(std::string_view bytes) = 0;
  /// Makes the contents durable, but not the name: that takes `sync_directory`.
  virtual void sync() = 0;
};

class readable_file {
public:
  virtual ~readable_file() = default;
  virtual std::int64_t size() const = 0;
  /// Fills `into` completely, or throws.
  virtual void read(std::int64_t offset, std::span<char> into) const = 0;
};

/// Every operation throws `storage_error` if it fails.
class file_system {
public:
  virtual ~file_system() = default;
  /// Creates the file if need be, cuts it to `keep_bytes`, and appends after that.
  virtual std::unique_ptr<writable_file> open_for_writing(const path& file, std::int64_t keep_bytes) = 0;
  virtual std::unique_ptr<readable_file> open_for_reading(const path& file) = 0;
  virtual void rename(const path& from, const path& to) = 0;
  /// Removes a file or a whole tree. It is no error if there is none.
  virtual void remove(const path& target) = 0;
  virtual void make_directory(const path& directory) = 0;
  virtual void sync_directory(const path& directory) = 0;
  virtual bool exists(const path& target) = 0;
  /// The names in a directory, sorted. Empty if it is no directory.
  virtual std::vector<std::string> list(const path& directory) = 0;

  /// Creates the file if need be, and lets only its owner read it.
  virtual void make_private(const path& /*file*/) {}
  /// Whether someone who can get to the place of `copy` may be unable to read `source`.
  virtual bool is_guarded(const path& /*source*/, const path& /*copy*/) { return false; }
};

file_system& real_file_system();

/// Small enough to stay in the cache between two passes over it.
inline constexpr std::int64_t chunk_bytes = 256 << 10;

/// Goes through `bytes` in bounded memory: calls `use` with each chunk's offset and a buffer of its size.
void in_chunks(std::int64_t bytes, const std::function<void(std::int64_t, std::string&)>& use);

std::string read_whole(file_system& files, const path& file);

/// Makes a directory and its missing parents, durably.
void make_directories(file_system& files, const path& directory);

/// Renames a synced file, durably.
void publish(file_system& files, const path& staged, const path& target);

/// After any crash, `target` is wholly as it was or wholly `contents`.
void write_atomically(file_system& files, const path& target, std::string_view contents);
/// The same, for its owner's eyes alone.
void write_privately(file_system& files, const path& target, std::string_view contents);
/// The copy is no more readable than its source.
void copy_atomically(file_system& files, const path& source, const path& target);

/// Gives a file of the user's another name, since troupe needs this one.
void set_aside(file_system& files, const path& file);
/// Whether `name` is relative, and leads nowhere but down.
bool stays_inside(const path& name);

/// No file of a user's ends so, while many a download ends in ".partial".
inline constexpr std::string_view partial_suffix = ".troupe.partial";

/// A temporary name beside `target`, because a rename cannot cross file systems.
inline path partial_name(const path& target) { return target.string() + std::string{partial_suffix}; }

}  // namespace troupe
