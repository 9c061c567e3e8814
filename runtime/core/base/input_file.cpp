#include "runtime/core/base/input_file.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <zlib.h>

#include "runtime/core/base/checksum.hpp"
#include "runtime/core/base/descriptor.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

write_stamp stamp_from(const struct stat& status) {
  const auto nanoseconds = [](const timespec& time) {
    return static_cast<std::int64_t>((static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000U) +
                                     static_cast<std::uint64_t>(time.tv_nsec));
  };
  // A node links its cached files anew for each job, which counts as a change of status.
  return {status.st_ino, status.st_size, nanoseconds(status.st_mtim),
          status.st_nlink == 1 ? nanoseconds(status.st_ctim) : 0};
}

}  // namespace

input_file::input_file(path name) : name_{std::move(name)}, file_{nullptr, gzclose} {
  struct stat status{};
  if (::stat(name_.c_str(), &status) != 0) {
    const std::string cause = error_text();
    const auto near = closest(name_.filename().string(), real_file_system().list(name_.parent_path()));
    throw input_error{name_.string(), cause,
                      near ? "did you mean " + quoted_value(*near) + "?"
                           : "correct the path; in a config it is relative to the config file"};
  }
  if (!S_ISREG(status.st_mode)) throw input_error{name_.string(), "this is not a file", "name the data file itself"};
  size_ = status.st_size;
  file_.reset(gzopen(name_.c_str(), "rbe"));
  if (!file_) throw input_error{name_.string(), error_text(), "make the file readable"};
  gzbuffer(file_.get(), 128 << 10);
}

bool input_file::gzipped() const { return gzdirect(file_.get()) == 0; }

std::size_t input_file::read(std::span<char> into) {
  const std::size_t got = gzfread(into.data(), 1, into.size(), file_.get());
  int code = Z_OK;
  gzerror(file_.get(), &code);
  if (code == Z_OK) return got;
  const std::string cause = code == Z_ERRNO ? error_text() : "the gzip stream is cut short or damaged";
  throw input_error{fmt::format("{}: offset {}", name_.string(), gzoffset(file_.get())), cause,
                    "download or copy the file again"};
}

std::string input_file::read(std::size_t most) {
  std::string bytes(most, '\0');
  bytes.resize(read(std::span{bytes}));
  return bytes;
}

std::string content_fingerprint(const path& file) {
  input_file input{file};
  checksum sum;
  std::string chunk(256 << 10, '\0');
  while (const std::size_t got = input.read(std::span{chunk})) sum.add({chunk.data(), got});
  return sum.hex();
}

std::string modification_stamp(const path& file) {
  struct stat status{};
  if (::stat(file.c_str(), &status) != 0) return {};
  return fmt::format("{}:{}:{}.{};", status.st_ino, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

write_stamp write_stamp::of(const path& file) {
  struct stat status{};
  return ::stat(file.c_str(), &status) == 0 ? stamp_from(status) : write_stamp{};
}

write_stamp write_stamp::of(int open_file) {
  struct stat status{};
  return ::fstat(open_file, &status) == 0 ? stamp_from(status) : write_stamp{};
}

std::string write_stamp::text() const { return fmt::format("{}:{}:{}:{};", inode, bytes, modified_ns, changed_ns); }

}  // namespace troupe
