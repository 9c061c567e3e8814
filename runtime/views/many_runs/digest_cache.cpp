#include "runtime/views/many_runs/digest_cache.hpp"

#include <unistd.h>

#include <fstream>

#include "runtime/core/base/checksum.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/views/many_runs/journal_stamp.hpp"

namespace troupe {
namespace {

/// Another version's file is passed over, so raise this when a digest or its meaning changes.
constexpr int cache_format = 3;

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

/// It holds in a copy of the run too, if that has kept the journal's time.
struct left_digest {
  int format = 0;
  std::int64_t journal_bytes = 0;
  std::int64_t journal_changed_ns = 0;
  run_digest digest;
};

std::optional<run_digest> digest_left_in(const path& directory, const journal_stamp& stamp) try {
  auto left = json_as<left_digest>(json::parse(read_whole(real_file_system(), directory / layout::digest)));
  const bool holds =
      left.format == cache_format && left.journal_bytes == stamp.bytes && left.journal_changed_ns == stamp.changed_ns;
  return holds ? std::optional{std::move(left.digest)} : std::nullopt;
} catch (const std::exception&) {
  return std::nullopt;
}

}  // namespace

void leave_digest(const run_overview& run) {
  const journal_stamp stamp = journal_stamp::of(run.directory);
  if (digest_left_in(run.directory, stamp)) return;
  // A torn one is no JSON, and is passed over.
  std::ofstream{run.directory / layout::digest}
      << to_text(as_json(left_digest{cache_format, stamp.bytes, stamp.changed_ns, digest_of(run)})) << '\n';
}

digest_cache::digest_cache(const path& folder)
    : folder_{folder}, file_{cache_file_for(folder)}, entries_{stored_in(file_)} {}

std::optional<run_digest> digest_cache::known(const path& directory) {
  if (run_process::of(directory).live) return std::nullopt;
  const journal_stamp now = journal_stamp::of(directory);
  if (std::optional<run_digest> left = digest_left_in(directory, now)) return left;
  const std::string stamp = now.text();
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
