#include "cli/commands.hpp"
#include "cli/exit_status.hpp"
#include "runtime/coordinator/startup/stored_run.hpp"
#include "runtime/coordinator/store/stored_view.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/core/storage/run_lock.hpp"
#include "runtime/views/report/run_overview.hpp"

namespace troupe {
namespace {

/// Until a run has ended, the best so far.
std::string best_folder_of(const std::string& url) {
  const stored_view view{url, files_for(view_needs::nothing_more)};
  const run_overview run = run_overview::read(view.folder());
  if (run.state.is_over() && run.state.ended->best_trial) return layout::winner;
  const std::optional<trial_id> leader = run.leader();
  if (!leader || !run.state.trials.at(*leader).exports.contains(layout::best_export))
    throw input_error{url, "this run has no best export yet",
                      "wait until a checkpoint has been scored, or leave --best out"};
  return layout::export_folder(*leader, layout::best_export);
}

}  // namespace

int pull_command(const std::string& url, const std::string& given_directory, bool only_best) {
  if (!is_url(url)) throw input_error{url, "this is not a store's URL", "write, for example, s3://bucket/name"};
  file_system& files = real_file_system();
  fsspec_store store{url, std::make_shared<outlet_helper>(python_choice::usual()), 600};
  const std::string name = store.url().substr(store.url().rfind('/') + 1);
  const path directory =
      given_directory.empty() ? (only_best ? path{name + "-best"} : path{"runs"} / name) : path{given_directory};
  const std::string part = only_best ? best_folder_of(url) + "/" : "";
  if (!asking_store(url, [&] { return latest_commit(store); }))
    throw input_error{url, "there is no run in this store", "name the URL that `troupe run --store` was given"};

  std::optional<run_lock> lock;
  const path staged = fetching_folder(directory);
  if (!only_best) {
    // Before the lock, which would leave a file in a folder of the user's.
    if (!run_lock::holder(directory)) clear_for_fetching(files, directory);
    lock.emplace(directory);
  } else if (const auto names = files.list(directory);
             !names.empty() && names != std::vector{staged.filename().string()}) {
    throw input_error{directory.string(), "this folder is in use", "choose a new one with --dir"};
  }
  run_fetcher fetcher{store, files, staged};
  const fetched_run run = asking_store(url, [&] {
    return fetcher.fetch([&](const std::string& file) { return file.starts_with(part); }).value_or(fetched_run{});
  });
  if (only_best) {
    const std::vector<std::string> names = files.list(staged / part);
    for (const std::string& file : names) publish(files, staged / part / file, directory / file);
    files.remove(staged);
    if (std::ranges::none_of(names, [](const std::string& file) { return file.ends_with(".safetensors"); }))
      throw std::runtime_error{url + " has no whole best export at the moment; pull the whole run, and continue it"};
  } else {
    install_fetched(files, directory);
  }
  for (const std::string& file : run.damaged_files)
    print_line("error: the store's copy of " + file + " is damaged, and is left out");
  print_result(directory.string() + "\n");
  return run.damaged_files.empty() ? exit_done : exit_failed;
}

}  // namespace troupe
