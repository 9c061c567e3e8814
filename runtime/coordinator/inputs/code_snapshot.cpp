#include "runtime/coordinator/inputs/code_snapshot.hpp"

#include <deque>
#include <set>

#include "runtime/coordinator/inputs/input_files.hpp"
#include "runtime/core/base/checksum.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

constexpr std::size_t most_source_files = 2000;
constexpr std::size_t most_source_bytes = 32 << 20;
// Data may lie beside the code, in a million files.
constexpr std::size_t most_source_folders = 2000;
constexpr int most_folder_entries = 1000;

/// Not an environment, a run, or a folder that no import can name.
bool may_hold_source(const std::filesystem::directory_entry& folder) {
  const std::string name = folder.path().filename();
  const auto holds = [&](const char* file) { return real_file_system().exists(folder.path() / file); };
  return !matches_any(name, {".*", "[0-9]*", "__pycache__", "site-packages", "node_modules"}) && !holds("pyvenv.cfg") &&
         !holds("conda-meta") && !holds(layout::journal) && !holds("slurm/command.json");
}

bool holds_settings(const path& file) {
  return matches_any(file.extension(), {".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".gin", ".txt"});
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

code_snapshot::code_snapshot(const trial_config& config, file_contents frozen, bool with_settings)
    : home_{home_of(config)}, frozen_{std::move(frozen)}, with_settings_{with_settings} {
  for (const auto& [file, content] : frozen_)
    if (file.extension() == ".py") add(file, input_kind::code);
  const std::set<path> files = python_files_in(config);
  for (const path& file : files) add(file, input_kind::code);
  for (const path& file : files) add_folder(file.parent_path());
  if (config.engine() == engine_kind::script && files.empty()) add_folder(config.script().directory);
}

void code_snapshot::add_folder(const path& top) {
  std::vector<path> settings;
  for (std::deque<path> folders{top}; !folders.empty() && searched_.size() < most_source_folders; folders.pop_front()) {
    if (!searched_.insert(folders.front()).second) continue;
    std::error_code unreadable;
    std::filesystem::directory_iterator entry{folders.front(), unreadable};
    for (int left = most_folder_entries; entry != std::filesystem::directory_iterator{} && left > 0;
         --left, entry.increment(unreadable)) {
      if (sources_.size() >= most_source_files || bytes_ >= most_source_bytes) return;
      if (entry->is_directory(unreadable)) {
        if (!entry->is_symlink(unreadable) && may_hold_source(*entry)) folders.push_back(entry->path());
      } else if (entry->path().extension() == ".py" && entry->file_size(unreadable) < most_source_bytes) {
        add(entry->path(), input_kind::code);
      } else if (with_settings_ && holds_settings(entry->path()) &&
                 std::cmp_less_equal(entry->file_size(unreadable), largest_small_file)) {
        settings.push_back(entry->path());
      }
    }
  }
  // After the code, which these must not crowd out.
  for (const path& file : settings)
    if (sources_.size() < most_source_files && bytes_ < most_source_bytes) add(file, input_kind::small_file);
}

const std::string* code_snapshot::add(const path& file, input_kind kind) try {
  const path name = file.lexically_normal();
  if (!sources_.contains(name)) {
    if (!is_frozen(name) && (!name.is_absolute() || !last_change_of(name) || is_off_limits(name, home_)))
      return nullptr;
    bytes_ += sources_.emplace(name, is_frozen(name) ? frozen_.at(name) : read_whole(real_file_system(), file))
                  .first->second.size();
    if (kind == input_kind::code) code_folders_.insert(name.parent_path());
  }
  return &sources_.at(name);
} catch (const storage_error&) {
  return nullptr;  // If it matters, the script's import says so.
}

path code_snapshot::root() const {
  if (code_folders_.empty()) return "/";
  // They are sorted, so what the first and the last have in common, all have.
  const path& first = *code_folders_.begin();
  const path& last = *code_folders_.rbegin();
  path common;
  for (auto one = first.begin(), other = last.begin(); one != first.end() && other != last.end() && *one == *other;
       ++one, ++other)
    common /= *one;
  return common;
}

std::string code_snapshot::fingerprint() const {
  const path top = root();
  checksum sum;
  for (const auto& [file, text] : sources_) {
    sum.add(fmt::format("{} {} ", layout::pinned(top, file).string(), text.size()));
    sum.add(text);
  }
  return sum.hex();
}

void code_snapshot::write(file_system& files, const path& copy) const {
  const path top = root();
  make_directories(files, copy);
  for (const auto& [file, text] : sources_) {
    const path target = copy / layout::pinned(top, file);
    if (!files.exists(target) || read_whole(files, target) != text) write_pinned(files, file, target, text);
  }
}

}  // namespace troupe
