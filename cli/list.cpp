#include <atomic>
#include <thread>

#include "cli/commands.hpp"
#include "cli/exit_status.hpp"
#include "runtime/coordinator/store/stored_view.hpp"
#include "runtime/platform/process/machine.hpp"
#include "runtime/views/many_runs/digest_cache.hpp"
#include "runtime/views/many_runs/run_finder.hpp"
#include "runtime/views/many_runs/run_tables.hpp"
#include "runtime/views/report/status_json.hpp"

namespace troupe {
namespace {

std::vector<run_digest> digests_on_all_cores(const path& folder, const std::vector<path>& directories, bool is_kept) {
  constexpr int most_readers = 16;
  digest_cache cache{folder};
  std::vector<run_digest> digests(directories.size());
  std::atomic<std::size_t> next = 0;
  std::vector<std::jthread> readers(static_cast<std::size_t>(std::clamp(available_cores(), 1, most_readers)));
  for (std::jthread& reader : readers)
    reader = std::jthread{[&] {
      for (std::size_t at = next++; at < digests.size(); at = next++) digests[at] = cache.get(directories[at]);
    }};
  for (std::jthread& reader : readers) reader.join();
  if (is_kept) cache.save(directories);
  return digests;
}

}  // namespace

int list_command(const std::string& place, bool as_json) {
  std::optional<stored_view> view;
  const std::string folder =
      is_url(place) ? view.emplace(place, files_for(view_needs::nothing_more), true).folder().string() : place;
  if (!std::filesystem::is_directory(folder))
    throw input_error{folder, "there is no such folder", "name the folder that holds your runs: troupe list FOLDER"};
  const found_runs found = find_runs(folder);
  if (!found.is_complete) print_warning(folder + " holds too many files to look through, so runs may be missing");
  const std::vector<run_digest> digests = digests_on_all_cores(folder, found.directories, !view);
  std::multimap<double, std::size_t, std::greater<>> newest_first;
  for (std::size_t at = 0; at < digests.size(); ++at) newest_first.emplace(digests[at].moved, at);
  digested_runs runs;
  for (const auto& [moved, at] : newest_first) {
    runs.directories.push_back(shown_name(found.directories[at]));
    runs.digests.push_back(digests[at]);
  }
  if (digests.empty() && !as_json) {
    print_line("there is no run in " + folder);
  } else {
    print_result(as_json ? json_for_output(list_json(runs)) : list_text(runs));
  }
  return exit_done;
}

}  // namespace troupe
