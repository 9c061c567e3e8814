#include "tests/support/memory_file_system.hpp"

#include <algorithm>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe::testing {

struct memory_file_system::node {
  bool is_directory = false;
  std::string bytes;
  std::size_t synced_bytes = 0;
  std::map<std::string, std::shared_ptr<node>> entries;
  /// For each name that has changed since the last sync, what it stood for then. Null if nothing.
  std::map<std::string, std::shared_ptr<node>> synced_entries;

  void set(const std::string& name, std::shared_ptr<node> entry) {
    synced_entries.try_emplace(name, entries.contains(name) ? entries.at(name) : nullptr);
    if (entry) {
      entries[name] = std::move(entry);
    } else {
      entries.erase(name);
    }
  }
};

namespace {

using node = memory_file_system::node;

class memory_writable final : public writable_file {
public:
  memory_writable(std::shared_ptr<node> file, std::function<void(std::string_view)> announce)
      : file_{std::move(file)}, announce_{std::move(announce)} {}

  void append(std::string_view bytes) override {
    try {
      announce_("append");
    } catch (const storage_error&) {
      file_->bytes += bytes.substr(0, bytes.size() / 2);
      throw;
    }
    file_->bytes += bytes;
  }

  void sync() override {
    announce_("sync");
    file_->synced_bytes = file_->bytes.size();
  }

private:
  std::shared_ptr<node> file_;
  std::function<void(std::string_view)> announce_;
};

class memory_readable final : public readable_file {
public:
  explicit memory_readable(std::shared_ptr<node> file) : file_{std::move(file)}, size_{std::ssize(file_->bytes)} {}

  std::int64_t size() const override { return size_; }

  void read(std::int64_t offset, std::span<char> into) const override {
    if (offset + std::ssize(into) > std::ssize(file_->bytes)) throw storage_error{"the file ends early"};
    std::copy_n(file_->bytes.begin() + offset, into.size(), into.begin());
  }

private:
  std::shared_ptr<node> file_;
  std::int64_t size_;
};

std::shared_ptr<node> survivor(const node& original, random_stream* random) {
  auto copy = std::make_shared<node>(node{.is_directory = original.is_directory});
  const std::size_t synced = std::min(original.synced_bytes, original.bytes.size());
  const std::size_t extra = random == nullptr ? 0 : random->below(original.bytes.size() - synced + 1);
  copy->bytes = original.bytes.substr(0, synced + extra);
  if (extra > 0 && random->below(2) == 0) {
    const std::size_t hole = synced + random->below(extra);
    std::fill_n(copy->bytes.begin() + static_cast<std::ptrdiff_t>(hole), 1 + random->below(synced + extra - hole),
                '\0');
  }
  copy->synced_bytes = copy->bytes.size();
  auto entries = original.entries;
  for (const auto& [name, entry] : original.synced_entries)
    if (random == nullptr || random->below(2) == 0) entries[name] = entry;
  for (const auto& [name, entry] : entries)
    if (entry) copy->entries[name] = survivor(*entry, random);
  return copy;
}

void collect(const node& directory, const std::string& prefix, std::vector<std::string>& files) {
  for (const auto& [name, entry] : directory.entries) {
    if (entry->is_directory) {
      collect(*entry, prefix + name + "/", files);
    } else {
      files.push_back(prefix + name);
    }
  }
}

}  // namespace

memory_file_system::memory_file_system() : root_{std::make_shared<node>(node{.is_directory = true})} {}

memory_file_system memory_file_system::after_power_cut(random_stream& random) const {
  memory_file_system left;
  left.root_ = survivor(*root_, &random);
  return left;
}

memory_file_system memory_file_system::synced_part() const {
  memory_file_system left;
  left.root_ = survivor(*root_, nullptr);
  return left;
}

std::string& memory_file_system::contents(const path& file) { return require(file)->bytes; }

std::vector<std::string> memory_file_system::all_files() const {
  std::vector<std::string> files;
  collect(*root_, "", files);
  return files;
}

std::shared_ptr<node> memory_file_system::find(const path& target) const {
  const std::shared_ptr<node>* at = &root_;
  for (const path& part : target) {
    if (part.native() == "/" || part.empty()) continue;
    const auto next = (*at)->entries.find(part.native());
    if (next == (*at)->entries.end()) return nullptr;
    at = &next->second;
  }
  return *at;
}

std::shared_ptr<node> memory_file_system::require(const path& target) const {
  if (auto found = find(target)) return found;
  throw storage_error{target.string() + ": no such file or directory"};
}

void memory_file_system::announce(std::string_view operation, const path& target) const {
  if (before_change) before_change(operation, target);
}

std::unique_ptr<writable_file> memory_file_system::open_for_writing(const path& file, std::int64_t keep_bytes) {
  announce("open", file);
  if (!exists(file)) require(file.parent_path())->set(file.filename(), std::make_shared<node>());
  const std::shared_ptr<node> opened = require(file);
  opened->bytes.resize(static_cast<std::size_t>(keep_bytes));
  opened->synced_bytes = std::min(opened->synced_bytes, opened->bytes.size());
  return std::make_unique<memory_writable>(opened,
                                           [this, file](std::string_view operation) { announce(operation, file); });
}

std::unique_ptr<readable_file> memory_file_system::open_for_reading(const path& file) {
  return std::make_unique<memory_readable>(require(file));
}

void memory_file_system::rename(const path& from, const path& to) {
  announce("rename", to);
  require(to.parent_path())->set(to.filename(), require(from));
  require(from.parent_path())->set(from.filename(), nullptr);
}

void memory_file_system::remove(const path& target) {
  if (!exists(target)) return;
  announce("remove", target);
  require(target.parent_path())->set(target.filename(), nullptr);
}

void memory_file_system::make_directory(const path& directory) {
  announce("mkdir", directory);
  if (!exists(directory))
    require(directory.parent_path())->set(directory.filename(), std::make_shared<node>(node{.is_directory = true}));
}

void memory_file_system::sync_directory(const path& directory) {
  announce("sync directory", directory);
  require(directory)->synced_entries.clear();
}

std::vector<std::string> memory_file_system::list(const path& directory) {
  const std::shared_ptr<node> found = find(directory);
  return found ? keys_of(found->entries) : std::vector<std::string>{};
}

}  // namespace troupe::testing
