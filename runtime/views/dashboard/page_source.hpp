#pragma once

#include <future>

#include "runtime/core/base/clock.hpp"
#include "runtime/views/dashboard/file_excerpts.hpp"
#include "runtime/views/dashboard/run_follower.hpp"
#include "runtime/views/many_runs/digest_cache.hpp"

namespace troupe {

/// Answers a page's question about one run, or about a folder of them.
class page_source {
public:
  /// `in_the_run` says that this process is the run's coordinator. Throws `input_error` for a file. A folder need not
  /// exist yet.
  page_source(path directory, bool in_the_run);

  /// None if the page has seen this version.
  std::optional<json> answer(const page_view& view);
  std::optional<media_file> media(const page_view& view);

private:
  struct followed_run {
    run_follower follower;
    instant used;
  };

  void look_for_runs();
  /// Null for a name that is none of the runs found.
  const run_follower* follow(const std::string& name);
  /// With none for those that there was no time to read yet.
  std::map<std::string, std::optional<run_digest>> digests();
  std::vector<page::picked> overlay(const std::vector<picked_trial>& picks, const curve_range& range) const;

  path directory_;
  bool in_the_run_;
  std::map<std::string, path> runs_;   // By name. A lone run's is empty.
  std::optional<digest_cache> cache_;  // Only for a folder.
  instant looked_;
  decode_shelf decodes_;
  std::map<std::string, followed_run> followed_;
  std::future<void> first_reading_;  // Last, because it uses the others.
};

}  // namespace troupe
