// What the page shows of a run's files. Their names come from the journal, and never from a request.
#pragma once

#include "runtime/views/dashboard/page_types.hpp"
#include "runtime/views/dashboard/page_view.hpp"

namespace troupe {

/// Keeps the tables that it has read lately, since a live page asks for the same ones twice a second.
class decode_shelf {
public:
  /// For each decoder, the steps that it has decoded, and its rows at the one nearest to `wanted`, or to the best.
  std::vector<page::decodes> decodes_of(const run_overview& run, trial_id trial, std::optional<step_number> wanted);
  std::optional<media_file> media(const run_overview& run, const page_view& view);

private:
  const decode_table& table_in(const run_overview& run, const path& file);

  std::map<std::string, decode_table> tables_;  // By file and stamp.
};

/// The end of a job's log, as it was at that length or else is now.
std::optional<page::log_excerpt> log_excerpt_of(const run_overview& run, trial_id trial, const job_id& job,
                                                std::optional<std::int64_t> length);

}  // namespace troupe
