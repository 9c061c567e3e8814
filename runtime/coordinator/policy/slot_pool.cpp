#include "runtime/coordinator/policy/slot_pool.hpp"

#include <algorithm>
#include <set>

namespace troupe {

slot_pool::slot_pool(std::vector<queue_ticket> tickets) : tickets_{std::move(tickets)} {
  std::ranges::sort(tickets_, {}, &queue_ticket::number);
}

std::vector<std::string> slot_pool::grant(std::int64_t number) const {
  std::set<std::string> taken;
  for (const queue_ticket& ticket : tickets_) taken.insert(ticket.held.begin(), ticket.held.end());
  for (const queue_ticket& ticket : tickets_) {
    if (!ticket.held.empty()) continue;
    std::vector<std::string> share;
    for (const std::string& slot : ticket.usable)
      if (share.size() < ticket.wanted && !taken.contains(slot)) share.push_back(slot);
    const bool fits = share.size() == ticket.wanted;
    if (ticket.number == number) return fits ? share : std::vector<std::string>{};
    // Its owner may not have woken yet, so its share is kept for it.
    const std::vector<std::string>& kept = fits ? share : ticket.usable;
    taken.insert(kept.begin(), kept.end());
  }
  return {};
}

std::vector<queue_ticket> slot_pool::in_the_way_of(const queue_ticket& waiting) const {
  std::vector<queue_ticket> found;
  for (const queue_ticket& ticket : tickets_) {
    const std::vector<std::string>& claimed = ticket.held.empty() ? ticket.usable : ticket.held;
    const bool counts = !ticket.held.empty() || ticket.number < waiting.number;
    if (counts && std::ranges::find_first_of(claimed, waiting.usable) != claimed.end()) found.push_back(ticket);
  }
  return found;
}

}  // namespace troupe
