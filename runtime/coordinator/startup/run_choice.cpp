#include "runtime/coordinator/startup/run_choice.hpp"

#include <fmt/format.h>

#include "runtime/coordinator/startup/config_source.hpp"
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

chosen_directory default_directory(const run_request& arguments) {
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

chosen_directory directory_for(const run_request& arguments) {
  auto [chosen, notice] =
      arguments.directory.empty() ? default_directory(arguments) : chosen_directory{arguments.directory};
  if (const path whole = std::filesystem::absolute(chosen); !is_utf8(whole.native()))
    throw input_error{"--dir",
                      printable(shown_as_utf8(whole.native())) + " is not in UTF-8, so the run could not record it",
                      "choose another directory, or rename the folder"};
  if (std::filesystem::exists(chosen) && !std::filesystem::is_directory(chosen))
    throw input_error{chosen.string(), "this is a file", "choose a directory with --dir"};
  return {chosen.has_filename() ? chosen : chosen.parent_path(), std::move(notice)};
}

}  // namespace troupe
