#include "runtime/views/many_runs/digest_cache.hpp"

#include <unistd.h>

#include <fstream>

#include "runtime/core/base/checksum.hpp"
#include "runtime/views/many_runs/journal_stamp.hpp"

namespace troupe {
namespace {

/// Another version's file is passed over, so raise this when a digest or its meaning changes.
constexpr int cache_format = 2;

struct stored_digests {
  int format = cache_format;
  std::map<std::string, digest_cache::entry> runs;
};

path cache_file_for(const path& folder) {
  const char* own = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  const bool has_own = own != nullptr && path{own}.is_absolute();
  if (!has_own && home == nullptr) return {};
  const std::string name = checksum_of(std::filesystem::weakly_canonical(folder).string()) + ".json";
  return (has_own ? path{own} : path{home} / ".cache") / "troupe" / "lists" / name;
}

std::map<std::string, digest_cache::entry> stored_in(const path& file) try {
  auto stored = json_as<stored_digests>(json::parse(std::ifstream{file}));
  if (stored.format != cache_format) stored.runs.clear();
  return stored.runs;
} catch (const std::exception&) {
  return {};
}

}  // namespace

digest_cache::digest_cache(const path& folder)
    : folder_{folder}, file_{cache_file_for(folder)}, entries_{stored_in(file_)} {}

std::optional<run_digest> digest_cache::known(const path& directory) {
  if (run_process::of(directory).live) return std::nullopt;
  const std::string stamp = journal_stamp::of(directory).text();
  const std::scoped_lock lock{mutex_};
  const auto found = entries_.find(directory.lexically_relative(folder_));
  return found != entries_.end() && found->second.stamp == stamp ? std::optional{found->second.digest} : std::nullopt;
}

run_digest digest_cache::get(const path& directory) try {
  if (std::optional<run_digest> kept = known(directory)) return *kept;
  // Before the reading, so that a line which comes meanwhile makes the entry stale.
  const std::string stamp = journal_stamp::of(directory).text();
  const run_overview run = run_overview::read(directory);
  run_digest digest = digest_of(run);
  if (run.process.live) return digest;
  const std::scoped_lock lock{mutex_};
  entries_[directory.lexically_relative(folder_)] = {stamp, digest};
  changed_ = true;
  return digest;
} catch (const std::exception& error) {
  return {.reason = error.what()};
}

void digest_cache::save(const std::vector<path>& directories) {
  const std::scoped_lock lock{mutex_};
  if (file_.empty() || !std::exchange(changed_, false)) return;
  stored_digests kept;
  for (const path& directory : directories) kept.runs.insert(entries_.extract(directory.lexically_relative(folder_)));
  const path staged = partial_name(fmt::format("{}.{}", file_.string(), ::getpid()));
  std::error_code problem;
  std::filesystem::create_directories(file_.parent_path(), problem);
  if (std::ofstream{staged} << to_text(as_json(kept))) std::filesystem::rename(staged, file_, problem);
  std::filesystem::remove(staged, problem);
  entries_ = std::move(kept.runs);
}

}  // namespace troupe
