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

json settings_among(const run_digest& run, const std::vector<std::string>& keys) {
  json settings = json::object();
  for (const std::string& key : keys)
    if (run.settings.contains(key)) settings[key] = run.settings.at(key);
  return settings;
}

json folder_rows(const std::map<std::string, std::optional<run_digest>>& digests) {
  std::vector<run_digest> read;
  for (const auto& [name, digest] : digests)
    if (digest) read.push_back(*digest);
  const std::vector<std::string> keys = differing_settings(read);
  json rows = json::array();
  for (const auto& [name, digest] : digests) {
    rows.push_back(digest ? digest_json(*digest, name) : json{{"dir", name}, {"verdict", "reading"}});
    if (digest) rows.back().update({{"sweep", digest->sweep}, {"settings", settings_among(*digest, keys)}});
  }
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
  cache_.emplace(directory_);
  look_for_runs();
  if (runs_.empty())
    throw input_error{directory_.string(), "this is not a troupe run, and holds none",
                      "name a directory that `troupe run` made, such as runs/NAME, or the folder that it is in"};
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

json page_source::overlay(const std::vector<picked_trial>& picks, const curve_range& range) const {
  json entries = json::array();
  std::vector<run_digest> digests;
  for (const picked_trial& pick : picks) {
    const run_history& run = followed_.at(pick.run).follower.history();
    const std::optional<trial_id> trial = pick.trial ? pick.trial : run.overview.leader();
    if (!trial || !run.trials.contains(*trial)) continue;
    digests.push_back(digest_of(run.overview, trial));
    if (pick.trial) digests.back().verdict = run.overview.trial_condition(*trial);
    json entry = digest_json(digests.back(), pick.run);
    entry.update({{"pick", fmt::format("{}:{}", pick.trial ? std::to_string(*trial) : "", pick.run)},
                  {"sweep", run.overview.state.sweep}});
    entry.update(charts_data(run.trials.at(*trial), range, picks.size()));
    entries.push_back(std::move(entry));
  }
  const std::vector<std::string> keys = differing_settings(digests);
  const std::vector<std::string> versions = code_versions(digests);
  for (std::size_t at = 0; at < digests.size(); ++at) {
    entries[at]["settings"] = settings_among(digests[at], keys);
    entries[at]["code"] = versions.empty() ? json{} : json(versions[at]);
  }
  return entries;
}

std::optional<json> page_source::page(const page_view& view) {
  if (first_reading_.valid()) first_reading_.get();
  const instant now = std::chrono::steady_clock::now();
  if (cache_ && now - looked_ > time_between_looks) look_for_runs();
  if (cache_) std::erase_if(followed_, [&](const auto& run) { return now - run.second.used > time_kept_unused; });

  checksum version;
  const run_follower* shown = cache_ && !view.run ? nullptr : follow(cache_ ? *view.run : "");
  const json rows = shown == nullptr ? folder_rows(digests()) : json{};
  version.add(shown == nullptr ? to_text(rows) : shown->version());
  std::vector<picked_trial> picks;
  for (const picked_trial& pick : view.picks)
    if (const run_follower* run = follow(pick.run)) {
      version.add(run->version());
      picks.push_back(pick);
    }
  if (version.hex() == view.seen) return std::nullopt;

  json page = shown == nullptr ? json{{"runs", rows}} : page_data(shown->history(), view);
  page["problem"] = shown != nullptr ? shown->problem() : "";
  page["folder"] = cache_ ? json(directory_.string()) : json{};
  page["overlay"] = overlay(picks, view.range);
  page["version"] = version.hex();
  return page;
}

}  // namespace troupe
