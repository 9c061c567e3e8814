#include "runtime/views/dashboard/page_source.hpp"

#include <ranges>

#include "runtime/core/base/checksum.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/views/dashboard/page_data.hpp"
#include "runtime/views/many_runs/run_finder.hpp"

namespace troupe {
namespace {

using namespace std::chrono_literals;

constexpr auto time_between_looks = 2s;
constexpr auto time_kept_unused = 60s;
/// A folder of long runs is listed bit by bit, so that the page need not wait for all of them.
constexpr auto reading_time = 300ms;

page::listed_run listed(const run_digest& run, const std::string& name, const std::vector<std::string>& keys) {
  page::listed_run row{{row_of(run, name)}, true, run.sweep};
  for (const std::string& key : keys)
    if (run.settings.contains(key)) row.settings[key] = run.settings.at(key);
  return row;
}

std::vector<page::listed_run> folder_rows(const std::map<std::string, std::optional<run_digest>>& digests) {
  std::vector<run_digest> read;
  for (const auto& [name, digest] : digests)
    if (digest) read.push_back(*digest);
  const std::vector<std::string> keys = differing_settings(read);
  std::vector<page::listed_run> rows;
  rows.reserve(digests.size());
  for (const auto& [name, digest] : digests)
    rows.push_back(digest ? listed(*digest, name, keys) : page::listed_run{{{.dir = name}}, false});
  return rows;
}

}  // namespace

page_source::page_source(path directory, bool in_the_run) : directory_{std::move(directory)}, in_the_run_{in_the_run} {
  if (holds_run(directory_)) {
    runs_[""] = directory_;
    // A long run is read while its user opens the page.
    if (!in_the_run_) first_reading_ = std::async(std::launch::async, [this] { follow(""); });
    return;
  }
  if (std::filesystem::exists(directory_) && !std::filesystem::is_directory(directory_))
    throw input_error{directory_.string(), "this is a file",
                      "name a directory that `troupe run` made, such as runs/NAME, or the folder that it is in"};
  cache_.emplace(directory_);
  look_for_runs();
}

void page_source::look_for_runs() {
  runs_.clear();
  for (const path& run : find_runs(directory_).directories) runs_[run.lexically_relative(directory_)] = run;
  looked_ = std::chrono::steady_clock::now();
}

const run_follower* page_source::follow(const std::string& name) {
  const auto run = runs_.find(name);
  if (run == runs_.end()) return nullptr;
  followed_run& followed = followed_.try_emplace(name, followed_run{{run->second, in_the_run_}, {}}).first->second;
  followed.follower.catch_up();
  followed.used = std::chrono::steady_clock::now();
  return &followed.follower;
}

std::map<std::string, std::optional<run_digest>> page_source::digests() {
  const instant deadline = std::chrono::steady_clock::now() + reading_time;
  std::map<std::string, std::optional<run_digest>> all;
  for (const auto& [name, directory] : runs_) {
    std::optional<run_digest>& digest = all[name] = cache_->known(directory);
    if (digest || (std::chrono::steady_clock::now() > deadline && !followed_.contains(name))) continue;
    digest = run_process::of(directory).live ? digest_of(follow(name)->history().overview) : cache_->get(directory);
  }
  const auto directories = std::views::values(runs_);
  cache_->save({directories.begin(), directories.end()});
  return all;
}

std::vector<page::picked> page_source::overlay(const std::vector<picked_trial>& picks, const curve_range& range) const {
  std::vector<page::picked> entries;
  std::vector<run_digest> digests;
  for (const picked_trial& pick : picks) {
    const run_history& run = followed_.at(pick.run).follower.history();
    const std::optional<trial_id> trial = pick.trial ? pick.trial : run.overview.leader();
    if (!trial || !run.trials.contains(*trial)) continue;
    digests.push_back(digest_of(run.overview, trial));
    if (pick.trial && run.overview.damage.empty()) digests.back().verdict = run.overview.trial_condition(*trial);
    entries.push_back({fmt::format("{}:{}", pick.trial ? std::to_string(*trial) : "", pick.run),
                       {{{{.dir = pick.run}}}},
                       {charts_of(run.trials.at(*trial), range, picks.size())}});
  }
  const std::vector<std::string> keys = differing_settings(digests);
  const std::vector<std::string> versions = code_versions(digests);
  for (std::size_t at = 0; at < digests.size(); ++at) {
    page::listed_run& run = entries[at].run.fields;
    run = listed(digests[at], run.digest.fields.dir, keys);
    if (!versions.empty()) entries[at].code = versions[at];
  }
  return entries;
}

std::optional<media_file> page_source::media(const page_view& view) {
  if (first_reading_.valid()) first_reading_.get();
  const run_follower* run = follow(cache_ ? view.run.value_or("") : "");
  return run != nullptr ? decodes_.media(run->history().overview, view) : std::nullopt;
}

std::optional<json> page_source::answer(const page_view& view) {
  if (first_reading_.valid()) first_reading_.get();
  const instant now = std::chrono::steady_clock::now();
  if (cache_ && now - looked_ > time_between_looks) look_for_runs();
  if (cache_) std::erase_if(followed_, [&](const auto& run) { return now - run.second.used > time_kept_unused; });

  checksum version;
  const run_follower* shown = cache_ && !view.run ? nullptr : follow(cache_ ? *view.run : "");
  page::state state;
  if (shown == nullptr) state.runs = folder_rows(digests());
  version.add(shown == nullptr ? to_text(as_json(state.runs)) : shown->version());
  std::vector<picked_trial> picks;
  for (const picked_trial& pick : view.picks)
    if (const run_follower* run = follow(pick.run)) {
      version.add(run->version());
      picks.push_back(pick);
    }
  if (version.hex() == view.seen) return std::nullopt;

  if (shown != nullptr) {
    state.run = page_of(shown->history(), view, decodes_);
    state.problem = shown->problem();
  }
  if (cache_) state.folder = directory_.string();
  state.overlay = overlay(picks, view.range);
  state.version = version.hex();
  return as_json(state);
}

}  // namespace troupe
