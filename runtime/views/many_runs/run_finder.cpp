#include "runtime/views/many_runs/run_finder.hpp"

#include <algorithm>
#include <deque>
#include <set>

#include "runtime/coordinator/batch/job_record.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

constexpr int deepest_level = 4;
/// The folder may be a project, with its data sets.
constexpr std::int64_t most_names = 200'000;

struct place_to_look {
  path folder;
  int level = 0;
};

/// Any other folder in a run may be a fork of it.
bool is_part_of_run(const path& folder) {
  return matches_any(folder.filename(), {"trials", layout::code, layout::winner, layout::outlets, layout::batch});
}

}  // namespace

bool holds_run(const path& directory) {
  std::error_code ignored;
  if (std::filesystem::exists(directory / layout::batch / queued_job::file_name, ignored)) return true;
  return std::filesystem::exists(directory / layout::journal, ignored) &&
         std::filesystem::exists(directory / layout::config, ignored);
}

found_runs find_runs(const path& folder) {
  found_runs found;
  std::deque<place_to_look> plain{{folder}};
  std::deque<place_to_look> linked;  // Last, so that a run goes by its own name.
  std::set<path> seen;
  std::int64_t names = 0;
  while (!plain.empty() || !linked.empty()) {
    std::deque<place_to_look>& next = plain.empty() ? linked : plain;
    const place_to_look place = std::move(next.front());
    next.pop_front();
    std::error_code problem;
    if (!seen.insert(std::filesystem::canonical(place.folder, problem)).second || problem) continue;
    const bool is_run = holds_run(place.folder);
    if (is_run) found.directories.push_back(place.folder);
    if (place.level == deepest_level) continue;
    std::filesystem::directory_iterator entry{place.folder, problem};
    for (; !problem && entry != end(entry) && names < most_names; entry.increment(problem), ++names)
      if (std::error_code unread; entry->is_directory(unread) && !(is_run && is_part_of_run(entry->path())))
        (entry->is_symlink(unread) ? linked : plain).push_back({entry->path(), place.level + 1});
  }
  found.is_complete = names < most_names;
  std::ranges::sort(found.directories);
  return found;
}

}  // namespace troupe
