#pragma once

#include "runtime/views/report/curves.hpp"

namespace troupe {

/// A run, or one trial of it, whose curves are to be drawn with others.
struct picked_trial {
  std::string run;
  std::optional<trial_id> trial;  // None: the leader.
};

/// What a page asks to see. Names and numbers in it are only ever looked up among what the server has found by itself.
struct page_view {
  static constexpr std::size_t most_picks = 24;

  std::optional<std::string> run;  // In a folder. None: the list of its runs.
  std::optional<trial_id> trial;
  std::vector<picked_trial> picks;
  curve_range range;
  std::optional<std::int64_t> incident;
  std::optional<step_number> decodes;
  // Which picture or sound, among the decodes.
  std::string job;
  std::int64_t row = 0;
  std::string column;
  std::optional<std::int64_t> page;  // Tells one open page from another.
  std::string seen;                  // The version that the page has.

  /// From a URL's query. What makes no sense is ignored, since people edit addresses.
  static page_view parse(std::string_view query);
};

}  // namespace troupe
