#include "runtime/platform/network/own_files.hpp"

#include <algorithm>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/input_file.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

constexpr std::size_t most_own_files = 50'000;

/// A file that is being appended to is sent as far as it went when it was opened.
void send_own_file(tls_stream& stream, const readable_file& file) {
  checksum sum;
  in_chunks(file.size(), [&](std::int64_t offset, std::string& chunk) {
    file.read(offset, chunk);
    sum.add(chunk);
  });
  stream.send(as_json(protocol::file_entry{sum.wide_hex(), file.size()}));
  send_file(stream, file);
}

}  // namespace

protocol::own_files own_files_in(const path& run_directory, trial_id trial) {
  protocol::own_files found;
  for (const std::string& folder : layout::own_folders(trial)) {
    std::error_code gone;
    for (std::filesystem::recursive_directory_iterator entry{run_directory / folder, gone}, end; entry != end;
         entry.increment(gone)) {
      if (!is_regular_file(entry->symlink_status(gone)) || entry->path().native().ends_with(partial_suffix)) continue;
      found[entry->path().lexically_relative(run_directory)] = modification_stamp(entry->path());
      if (found.size() > most_own_files)
        throw input_error{
            folder,
            fmt::format("a trial on a node can bring home {} files of its own, and this has more", most_own_files),
            "write fewer to troupe.job.dir, or put them on a disk that all machines share"};
    }
  }
  return found;
}

path own_file(const path& run_directory, trial_id trial, const std::string& name) {
  const auto holds = [&](const std::string& folder) { return name.starts_with(folder + "/"); };
  if (!stays_inside(name) || std::ranges::none_of(layout::own_folders(trial), holds))
    throw link_error{"that is none of the trial's own files"};
  path file = run_directory;
  for (const path& part : path{name}) {
    file /= part;
    if (std::filesystem::is_symlink(file)) throw link_error{name + " lies behind a link"};
  }
  return file;
}

void serve_own_files(tls_stream& stream, const path& run_directory, const protocol::greeting& request) {
  using protocol::purpose;
  file_system& files = real_file_system();
  json list;
  path file;
  path staged;
  std::unique_ptr<readable_file> source;
  try {
    if (request.wants == purpose::list_own) {
      list = as_json(own_files_in(run_directory, request.attempt.trial));
    } else {
      file = own_file(run_directory, request.attempt.trial, request.name);
    }
    if (request.wants == purpose::get_own) source = files.open_for_reading(file);
    if (request.wants == purpose::remove_own && std::filesystem::is_regular_file(file)) files.remove(file);
    if (request.wants == purpose::put_own) {
      // Where the run clears up after a kill.
      staged = partial_name(run_directory / layout::trial(request.attempt.trial) /
                            fmt::format("from-worker-{}", request.worker));
      make_directories(files, file.parent_path());
      if (request.is_private) files.make_private(staged);
    }
  } catch (const std::exception& error) {
    return send_refusal(stream, error);
  }
  stream.send(as_json(protocol::verdict{}));
  if (request.wants == purpose::list_own) stream.send(list);
  if (source) send_own_file(stream, *source);
  if (!staged.empty())
    receive_upload(stream, staged, [&](const protocol::file_entry& /*whole*/) { publish(files, staged, file); });
}

}  // namespace troupe
