#include "runtime/coordinator/control/code_snapshot.hpp"

#include <deque>
#include <set>

#include "runtime/core/base/checksum.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

constexpr std::size_t most_source_files = 2000;
constexpr std::size_t most_source_bytes = 32 << 20;
// Data may lie beside the code, in a million files.
constexpr int most_source_folders = 2000;
constexpr int most_folder_entries = 1000;

/// Not an environment, a run, or a folder that no import can name.
bool may_hold_source(const std::filesystem::directory_entry& folder) {
  const std::string name = folder.path().filename();
  const auto holds = [&](const char* file) { return real_file_system().exists(folder.path() / file); };
  return !matches_any(name, {".*", "[0-9]*", "__pycache__", "site-packages", "node_modules"}) && !holds("pyvenv.cfg") &&
         !holds("conda-meta") && !holds(layout::journal);
}

std::set<path> python_files_in(const trial_config& config) {
  std::set<path> files;
  if (config.engine() == engine_kind::script) {
    files = {config.script().file};
  } else {
    files = {config.torch().task.file};
    for (const auto& [name, set] : config.torch().data) files.insert(set.python.substr(0, set.python.rfind(':')));
  }
  files.erase("");
  return files;
}

}  // namespace

code_snapshot::code_snapshot(const trial_config& config) {
  std::deque<path> folders;
  for (const path& file : python_files_in(config)) {
    add(file);
    if (std::ranges::count(folders, file.parent_path()) == 0) folders.push_back(file.parent_path());
  }
  if (config.engine() == engine_kind::script && folders.empty()) folders.emplace_back(config.script().directory);
  for (int seen = 0; !folders.empty() && seen < most_source_folders; ++seen, folders.pop_front()) {
    std::error_code unreadable;
    std::filesystem::directory_iterator entry{folders.front(), unreadable};
    for (int left = most_folder_entries; entry != std::filesystem::directory_iterator{} && left > 0;
         --left, entry.increment(unreadable)) {
      if (sources_.size() >= most_source_files || bytes_ >= most_source_bytes) return;
      if (entry->is_directory(unreadable)) {
        if (!entry->is_symlink(unreadable) && may_hold_source(*entry)) folders.push_back(entry->path());
      } else if (entry->path().extension() == ".py" && entry->file_size(unreadable) < most_source_bytes) {
        add(entry->path());
      }
    }
  }
}

void code_snapshot::add(const path& file) {
  const path name = file.lexically_normal();
  if (sources_.contains(name) || !name.is_absolute()) return;
  try {
    bytes_ += sources_.emplace(name, read_whole(real_file_system(), file)).first->second.size();
  } catch (const storage_error&) {
    return;  // If it matters, the script's import says so.
  }
}

std::string code_snapshot::add_imported(const std::vector<std::string>& files) {
  checksum sum;
  for (const path file : std::set(files.begin(), files.end())) {
    add(file);
    if (const auto source = sources_.find(file.lexically_normal()); source != sources_.end()) sum.add(source->second);
  }
  return sum.hex();
}

path code_snapshot::root() const {
  if (sources_.empty()) return "/";
  // The files are sorted, so what the first and the last have in common, all have.
  const path first = sources_.begin()->first.parent_path();
  const path last = sources_.rbegin()->first.parent_path();
  path common;
  for (auto one = first.begin(), other = last.begin(); one != first.end() && other != last.end() && *one == *other;
       ++one, ++other)
    common /= *one;
  return common;
}

std::string code_snapshot::folder() const {
  const path top = root();
  checksum sum;
  for (const auto& [file, text] : sources_) {
    sum.add(fmt::format("{} {} ", file.lexically_relative(top).string(), text.size()));
    sum.add(text);
  }
  return fmt::format("{}/{}", layout::code, sum.hex());
}

void code_snapshot::write(file_system& files, const path& run_directory) const {
  const path top = root();
  const path copy = run_directory / folder();
  make_directories(files, copy);
  for (const auto& [file, text] : sources_) {
    const path target = copy / file.lexically_relative(top);
    if (files.exists(target) && read_whole(files, target) == text) continue;
    make_directories(files, target.parent_path());
    write_atomically(files, target, text);
  }
}

}  // namespace troupe
