#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/commands.hpp"
#include "cli/exit_status.hpp"
#include "runtime/coordinator/machine/queue_folder.hpp"
#include "runtime/core/base/clock.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/views/report/status_json.hpp"
#include "runtime/views/report/summary.hpp"

namespace troupe {

int queue_command(bool as_json) {
  const queue_folder folder;
  std::vector<queue_ticket> tickets = [&] {
    const queue_folder::turn turn{folder};
    return folder.tickets();
  }();
  std::ranges::stable_partition(tickets, [](const queue_ticket& ticket) { return !ticket.held.empty(); });
  json listed{{"format", 1}, {"running", json::array()}, {"waiting", json::array()}};
  std::vector<std::vector<std::string>> rows{{"run", "trial", "process", "for", "slots"}};
  for (const queue_ticket& ticket : tickets) {
    const bool waits = ticket.held.empty();
    listed[waits ? "waiting" : "running"].push_back({{"dir", ticket.run},
                                                     {"trial", ticket.trial},
                                                     {"pid", ticket.pid},
                                                     {"since", ticket.since},
                                                     {"wanted", ticket.wanted},
                                                     {"slots", ticket.held}});
    rows.push_back({ticket.run, std::to_string(ticket.trial), std::to_string(ticket.pid),
                    time_span(unix_time() - ticket.since),
                    waits ? fmt::format("waits for {}", ticket.wanted) : joined(ticket.held)});
  }
  print_result(as_json ? json_for_output(listed) : tickets.empty() ? "no run is queued\n" : table_text(rows, ""));
  return exit_done;
}

}  // namespace troupe
