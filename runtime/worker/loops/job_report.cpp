#include "runtime/worker/loops/job_report.hpp"

#include <fmt/format.h>

namespace troupe {

bool sign_report(job_report& report, int rank, bool in_crew) {
  if (auto* failure = std::get_if<job_failed>(&report); failure != nullptr && in_crew && rank > 0)
    failure->text = fmt::format("rank {}: {}", rank, failure->text);
  return std::visit(
      [&]<class Report>(Report& message) {
        if constexpr (requires { message.rank; }) {
          message.rank = rank;
          return rank == 0 || in_crew || std::is_same_v<Report, job_failed>;
        } else {
          return rank == 0 || std::is_same_v<Report, rendezvous_entry> || std::is_same_v<Report, job_warning>;
        }
      },
      report);
}

}  // namespace troupe
