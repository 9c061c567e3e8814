#include "runtime/worker/loops/own_folders.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include "runtime/core/base/descriptor.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/input_file.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

using protocol::purpose;

bool differs(const protocol::own_files& agreed, const std::string& name, const std::string& stamp) {
  return !agreed.contains(name) || agreed.at(name) != stamp;
}

/// Its owner may be writing it anew, or removing it, at this very moment. Returns false if it is gone.
template <class Transfer, class Exists>
bool while_it_may_change(Transfer transfer, Exists exists) {
  constexpr int most_tries = 3;
  for (int tries = 1;; ++tries) {
    try {
      transfer();
      return true;
    } catch (const std::runtime_error&) {
      if (!exists()) return false;
      if (tries == most_tries) throw;
    }
  }
}

}  // namespace

void own_folders::alone(const std::function<void(agreed_files&)>& exchange) const {
  const path folder = run_ / layout::trial(attempt_.trial);
  std::filesystem::create_directories(folder);
  const descriptor lock{::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
  while (::flock(lock.get(), LOCK_EX) != 0)
    if (errno != EINTR) throw std::runtime_error{"cannot lock " + folder.string() + ": " + error_text()};
  const path record = folder / "agreed.json";
  const std::string before =
      std::filesystem::exists(record) ? read_whole(real_file_system(), record) : to_text(as_json(agreed_files{}));
  auto agreed = json_as<agreed_files>(json::parse(before));
  exchange(agreed);
  if (const std::string after = to_text(as_json(agreed)); after != before)
    write_atomically(real_file_system(), record, after);
}

protocol::own_files own_folders::list_there() const {
  return json_as<protocol::own_files>(ask_({.wants = purpose::list_own, .attempt = attempt_})->receive());
}

void own_folders::fetch_file(const std::string& name) const {
  const path file = own_file(run_, attempt_.trial, name);
  std::filesystem::create_directories(file.parent_path());
  const auto stream = ask_({.wants = purpose::get_own, .attempt = attempt_, .name = name});
  receive_file(*stream, json_as<protocol::file_entry>(stream->receive()),
               *real_file_system().open_for_writing(partial_name(file), 0));
  real_file_system().rename(partial_name(file), file);
}

void own_folders::send_file(const std::string& name) const {
  const auto source = real_file_system().open_for_reading(run_ / name);
  upload copy{ask_({.wants = purpose::put_own,
                    .attempt = attempt_,
                    .name = name,
                    .is_private = real_file_system().is_guarded(run_ / name, run_ / name)})};
  in_chunks(source->size(), [&](std::int64_t offset, std::string& chunk) {
    source->read(offset, chunk);
    copy.append(chunk);
  });
  copy.sync();
}

void own_folders::fetch() const {
  alone([&](agreed_files& agreed) {
    const protocol::own_files there = list_there();
    for (const auto& [name, stamp] : there) {
      const std::string& file = name;
      if (!differs(agreed.there, file, stamp) ||
          !while_it_may_change([&] { fetch_file(file); }, [&] { return list_there().contains(file); }))
        continue;
      agreed.there[file] = stamp;
      agreed.here[file] = modification_stamp(run_ / file);
    }
    for (const auto& [name, stamp] : protocol::own_files{agreed.here}) {
      if (there.contains(name)) continue;
      if (modification_stamp(run_ / name) == stamp) real_file_system().remove(run_ / name);
      agreed.here.erase(name);
      agreed.there.erase(name);
    }
  });
}

void own_folders::send() const {
  alone([&](agreed_files& agreed) {
    const protocol::own_files here = own_files_in(run_, attempt_.trial);
    std::vector<std::string> sent;
    for (const std::string& folder : layout::own_folders(attempt_.trial))
      for (const auto& [name, stamp] : here) {
        const std::string& file = name;
        if (!file.starts_with(folder + "/") || !differs(agreed.here, file, stamp) ||
            !while_it_may_change([&] { send_file(file); }, [&] { return std::filesystem::exists(run_ / file); }))
          continue;
        agreed.here[file] = stamp;
        sent.push_back(file);
      }
    for (const auto& [name, stamp] : protocol::own_files{agreed.here}) {
      if (here.contains(name)) continue;
      ask_({.wants = purpose::remove_own, .attempt = attempt_, .name = name});
      agreed.here.erase(name);
      agreed.there.erase(name);
    }
    if (sent.empty()) return;
    protocol::own_files there = list_there();
    for (const std::string& name : sent) agreed.there[name] = there[name];
  });
}

}  // namespace troupe
