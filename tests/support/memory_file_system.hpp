#pragma once

#include <functional>
#include <map>

#include "runtime/core/base/file_system.hpp"
#include "runtime/core/base/random.hpp"

namespace troupe::testing {

/// A disk that knows what has been synced. Bytes are durable once their file is synced, and a name once its directory
/// is.
class memory_file_system final : public file_system {
public:
  memory_file_system();

  /// Called before each operation that changes anything. It may throw `storage_error`.
  std::function<void(std::string_view operation, const path& target)> before_change;

  /// What a power cut now could leave: all that was synced, and a random part of the rest, holes included.
  memory_file_system after_power_cut(random_stream& random) const;
  /// What a power cut now leaves at the least.
  memory_file_system synced_part() const;

  /// These bypass `before_change`.
  std::string& contents(const path& file);
  std::vector<std::string> all_files() const;

  std::unique_ptr<writable_file> open_for_writing(const path& file, std::int64_t keep_bytes) override;
  std::unique_ptr<readable_file> open_for_reading(const path& file) override;
  void rename(const path& from, const path& to) override;
  void remove(const path& target) override;
  void make_directory(const path& directory) override;
  void sync_directory(const path& directory) override;
  bool exists(const path& target) override { return find(target) != nullptr; }
  std::vector<std::string> list(const path& directory) override;

  struct node;

private:
  std::shared_ptr<node> find(const path& target) const;
  std::shared_ptr<node> require(const path& target) const;
  void announce(std::string_view operation, const path& target) const;

  std::shared_ptr<node> root_;
};

}  // namespace troupe::testing
