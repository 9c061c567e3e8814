#include "runtime/coordinator/startup/run_choice.hpp"

#include <fmt/format.h>

#include "runtime/coordinator/batch/job_record.hpp"
#include "runtime/coordinator/startup/config_source.hpp"
#include "runtime/coordinator/startup/submitted_run.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/base/utf8.hpp"

namespace troupe {
namespace {

path numbered(const path& first, int number) {
  return number == 1 ? first : path{fmt::format("{}-{}", first.string(), number)};
}

/// In order, with 1 for the first itself.
std::set<int> numbers_taken(const path& first) {
  const std::string prefix = first.filename().string() + "-";
  std::set<int> numbers;
  for (const std::string& name : real_file_system().list(first.parent_path())) {
    const int number =
        name.starts_with(prefix) ? static_cast<int>(std::strtol(name.c_str() + prefix.size(), nullptr, 10)) : 1;
    if (number >= 1 && number < 1'000'000 && numbered(first, number).filename() == name) numbers.insert(number);
  }
  return numbers;
}

/// None if the directory has had no job.
std::optional<bool> is_submitted_alike(const path& directory, const config_arguments& arguments) try {
  const std::optional<submitted_run> submitted = batch_record<submitted_run>(directory);
  if (!submitted) return std::nullopt;
  return as_json(submitted->config) == as_json(with_text(arguments));
} catch (const storage_error&) {
  return false;  // It is someone else's.
}

chosen_directory default_directory(const run_request& arguments, bool is_submission) {
  using likeness = earlier_run::likeness;
  const path first = path{"runs"} / run_name(arguments.config);
  const std::set<int> taken = numbers_taken(first);
  std::optional<path> continuable;
  std::optional<path> unfinished;
  std::optional<path> unstarted;
  std::optional<path> latest;
  for (const int number : taken) {
    path directory = numbered(first, number);
    std::optional<earlier_run> run;
    try {
      run = earlier_run::in(directory);
    } catch (const input_error&) {
      if (number == 1) throw;
      continue;  // A folder of the user's.
    }
    const std::optional<bool> is_alike = is_submitted_alike(directory, arguments.config);
    // A job that waits has its directory already.
    if (!run && is_alike == true) return {directory};
    if (is_alike == false && (!run || is_submission) && active_job::of(directory)) continue;
    if (!run) {
      unstarted = unstarted.value_or(directory);
      continue;
    }
    const likeness found = run->likeness_to(load_config(arguments.config, run->stored()));
    if (found == likeness::same) return {directory};
    if (found == likeness::continuable) continuable = directory;
    if (!run->is_finished()) unfinished = directory;
    latest = directory;
  }
  if (continuable || unfinished) return {continuable ? *continuable : *unfinished};
  // Either option speaks of a run that exists.
  if (latest && arguments.if_changed != on_changes::refuse) return {*latest};
  const path fresh = unstarted.value_or(taken.empty() ? first : numbered(first, *taken.rbegin() + 1));
  if (!latest) return {fresh};
  return {fresh, fmt::format("{} has finished, with other code, files, arguments or config, so this is a new run: {}",
                             latest->string(), fresh.string())};
}

}  // namespace

path directory_holding(const run_request& arguments, const std::function<bool(const path&)>& is_the_run) {
  if (!arguments.directory.empty()) return directory_for(arguments).directory;
  const path first = path{"runs"} / run_name(arguments.config);
  for (const int number : numbers_taken(first))
    if (is_the_run(numbered(first, number))) return numbered(first, number);
  const auto is_free = [](const path& directory) {
    const std::vector<std::string> names = real_file_system().list(directory);
    return names.empty() || names == std::vector<std::string>{".lock"} ||
           (std::ranges::count(names, partial_name("fetched").string()) > 0 &&
            std::ranges::count(names, layout::journal) == 0);
  };
  int number = 1;
  while (!is_free(numbered(first, number))) ++number;
  return numbered(first, number);
}

chosen_directory directory_for(const run_request& arguments, bool is_submission) {
  auto [chosen, notice] =
      arguments.directory.empty() ? default_directory(arguments, is_submission) : chosen_directory{arguments.directory};
  if (const path whole = std::filesystem::absolute(chosen); !is_utf8(whole.native()))
    throw input_error{"--dir",
                      printable(shown_as_utf8(whole.native())) + " is not in UTF-8, so the run could not record it",
                      "choose another directory, or rename the folder"};
  if (std::filesystem::exists(chosen) && !std::filesystem::is_directory(chosen))
    throw input_error{chosen.string(), "this is a file", "choose a directory with --dir"};
  return {chosen.has_filename() ? chosen : chosen.parent_path(), std::move(notice)};
}

}  // namespace troupe
