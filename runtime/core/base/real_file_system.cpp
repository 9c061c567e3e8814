#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>

#include "runtime/core/base/anchor.hpp"
#include "runtime/core/base/descriptor.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/file_system.hpp"

namespace troupe {
namespace {

[[noreturn]] void refuse(std::string_view verb, const path& target, const std::string& cause = error_text()) {
  throw storage_error{fmt::format("cannot {} {}: {}", verb, target.string(), cause)};
}

descriptor open_or_refuse(const path& target, int flags, std::string_view verb) {
  const path reached = (flags & O_CREAT) != 0 ? anchored_to_change(target) : anchored(target);
  descriptor file{::open(reached.c_str(), flags | O_CLOEXEC, 0666)};
  if (!file) refuse(verb, target);
  return file;
}

class real_writable final : public writable_file {
public:
  real_writable(path name, std::int64_t keep_bytes)
      : name_{std::move(name)}, file_{open_or_refuse(name_, O_WRONLY | O_CREAT | O_APPEND, "write")} {
    if (::ftruncate(file_.get(), keep_bytes) != 0) refuse("write", name_);
  }

  void append(std::string_view bytes) override {
    check_anchor(name_);
    while (!bytes.empty()) {
      const ssize_t written = ::write(file_.get(), bytes.data(), bytes.size());
      if (written < 0 && errno != EINTR) refuse("write", name_);
      if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
    }
  }

  void sync() override {
    struct stat status{};
    if (::fdatasync(file_.get()) != 0 || ::fstat(file_.get(), &status) != 0) refuse("write", name_);
    if (status.st_nlink == 0) refuse("write", name_, "it was deleted");
  }

private:
  path name_;
  descriptor file_;
};

class real_readable final : public readable_file {
public:
  explicit real_readable(path name) : name_{std::move(name)}, file_{open_or_refuse(name_, O_RDONLY, "read")} {
    struct stat status{};
    if (::fstat(file_.get(), &status) != 0) refuse("read", name_);
    if (S_ISDIR(status.st_mode)) refuse("read", name_, error_text(EISDIR));
    size_ = status.st_size;
  }

  std::int64_t size() const override { return size_; }

  void read(std::int64_t offset, std::span<char> into) const override {
    while (!into.empty()) {
      const ssize_t got = ::pread(file_.get(), into.data(), into.size(), offset);
      if (got == 0) refuse("read", name_, "it ends early");
      if (got < 0 && errno != EINTR) refuse("read", name_);
      if (got < 0) continue;
      into = into.subspan(static_cast<std::size_t>(got));
      offset += got;
    }
  }

private:
  path name_;
  descriptor file_;
  std::int64_t size_ = 0;
};

class real_files final : public file_system {
public:
  std::unique_ptr<writable_file> open_for_writing(const path& file, std::int64_t keep_bytes) override {
    return std::make_unique<real_writable>(file, keep_bytes);
  }

  std::unique_ptr<readable_file> open_for_reading(const path& file) override {
    return std::make_unique<real_readable>(file);
  }

  void rename(const path& from, const path& to) override {
    if (::rename(anchored_to_change(from).c_str(), anchored_to_change(to).c_str()) != 0) refuse("rename", from);
  }

  void remove(const path& target) override {
    std::error_code problem;
    std::filesystem::remove_all(anchored_to_change(target), problem);
    if (problem) refuse("remove", target, problem.message());
  }

  void make_directory(const path& directory) override {
    if (::mkdir(anchored_to_change(directory).c_str(), 0777) != 0 && errno != EEXIST) refuse("create", directory);
  }

  void sync_directory(const path& directory) override {
    const descriptor handle = open_or_refuse(directory.empty() ? "." : directory, O_RDONLY | O_DIRECTORY, "sync");
    // Some network file systems cannot sync a directory, and say so with EINVAL.
    if (::fsync(handle.get()) != 0 && errno != EINVAL) refuse("sync", directory);
  }

  bool exists(const path& target) override { return ::access(anchored(target).c_str(), F_OK) == 0; }

  std::vector<std::string> list(const path& directory) override {
    std::vector<std::string> names;
    std::error_code absent;
    for (const auto& entry : std::filesystem::directory_iterator{anchored(directory), absent})
      names.push_back(entry.path().filename().string());
    std::ranges::sort(names);
    return names;
  }

  void make_private(const path& file) override {
    const descriptor handle{::open(anchored_to_change(file).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600)};
    // Some file systems have no modes, and say so.
    if (!handle || (::fchmod(handle.get(), 0600) != 0 && errno != EPERM && errno != ENOTSUP)) refuse("write", file);
  }

  bool is_guarded(const path& source, const path& copy) override {
    const auto lacks = [](const path& target, mode_t right) {
      struct stat status{};
      return ::stat(target.c_str(), &status) != 0 || (status.st_mode & right) == 0;
    };
    std::error_code ignored;
    const path real = std::filesystem::weakly_canonical(source, ignored);
    const path place = std::filesystem::weakly_canonical(std::filesystem::absolute(copy), ignored);
    // A folder that holds both guards the copy as well.
    for (path folder = real.parent_path(); folder.has_relative_path(); folder = folder.parent_path())
      if (!stays_inside(place.lexically_relative(folder)) && lacks(folder, S_IXOTH)) return true;
    return lacks(real, S_IROTH);
  }
};

}  // namespace

file_system& real_file_system() {
  static real_files files;
  return files;
}

}  // namespace troupe
