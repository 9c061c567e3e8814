#include "runtime/core/base/file_system.hpp"

#include <algorithm>

#include "runtime/core/base/errors.hpp"

namespace troupe {
namespace {

template <class Writer>
void replace_file(file_system& files, const path& target, std::int64_t bytes, Writer write) {
  try {
    const auto file = files.open_for_writing(partial_name(target), 0);
    write(*file);
    file->sync();
  } catch (const storage_error& error) {
    throw storage_error{with_bytes_needed(error, bytes)};
  }
  publish(files, partial_name(target), target);
}

}  // namespace

void in_chunks(std::int64_t bytes, const std::function<void(std::int64_t, std::string&)>& use) {
  std::string chunk;
  for (std::int64_t offset = 0; offset < bytes; offset += chunk_bytes) {
    chunk.resize(static_cast<std::size_t>(std::min(chunk_bytes, bytes - offset)));
    use(offset, chunk);
  }
}

std::string read_whole(file_system& files, const path& file) {
  const auto source = files.open_for_reading(file);
  std::string contents(static_cast<std::size_t>(source->size()), '\0');
  source->read(0, contents);
  return contents;
}

void make_directories(file_system& files, const path& directory) {
  if (directory.empty() || files.exists(directory)) return;
  make_directories(files, directory.parent_path());
  files.make_directory(directory);
  files.sync_directory(directory.parent_path());
}

void publish(file_system& files, const path& staged, const path& target) {
  files.rename(staged, target);
  // Until this returns, a power cut can undo the rename, so nothing may be journalled or removed on the strength of it.
  files.sync_directory(target.parent_path());
}

void write_atomically(file_system& files, const path& target, std::string_view contents) {
  replace_file(files, target, std::ssize(contents), [&](writable_file& file) { file.append(contents); });
}

void write_privately(file_system& files, const path& target, std::string_view contents) {
  files.make_private(partial_name(target));
  write_atomically(files, target, contents);
}

void set_aside(file_system& files, const path& file) {
  path free = file.string() + ".yours";
  while (files.exists(free)) free += "~";
  publish(files, file, free);
}

bool stays_inside(const path& name) {
  return !name.empty() && name.is_relative() && std::ranges::count(name, "..") == 0 &&
         name.native().find('\0') == std::string::npos;
}

void copy_atomically(file_system& files, const path& source, const path& target) {
  const auto from = files.open_for_reading(source);
  if (files.is_guarded(source, target)) files.make_private(partial_name(target));
  const std::int64_t size = from->size();
  replace_file(files, target, size, [&](writable_file& file) {
    in_chunks(size, [&](std::int64_t offset, std::string& chunk) {
      from->read(offset, chunk);
      file.append(chunk);
    });
  });
}

}  // namespace troupe
