#include "runtime/coordinator/policy/slot_pool.hpp"

#include <catch2/catch_all.hpp>

#include <set>

#include "runtime/core/base/random.hpp"

namespace troupe::testing {
namespace {

using slot_names = std::vector<std::string>;

queue_ticket ticket_for(std::int64_t number, std::size_t wanted, slot_names usable, slot_names held = {}) {
  return {.number = number, .wanted = wanted, .usable = std::move(usable), .held = std::move(held)};
}

TEST_CASE("a ticket gets all of its slots or none, and overtakes nobody who could use them") {
  const slot_names both{"a", "b"};
  const auto [name, others, granted] = GENERATE_COPY(table<const char*, std::vector<queue_ticket>, slot_names>({
      {"the first free one", {}, {"a"}},
      {"not one that is held", {ticket_for(1, 1, both, {"a"})}, {"b"}},
      {"even by a later ticket", {ticket_for(20, 1, both, {"a"})}, {"b"}},
      {"nor an earlier ticket's share", {ticket_for(1, 1, both)}, {"b"}},
      {"a later ticket has no share", {ticket_for(20, 2, both)}, {"a"}},
      {"none while replicas wait for it", {ticket_for(1, 1, both, {"a"}), ticket_for(2, 2, both)}, {}},
      {"but one that they cannot use", {ticket_for(1, 1, both, {"a"}), ticket_for(2, 1, {"a"})}, {"b"}},
  }));
  INFO(name);
  std::vector<queue_ticket> tickets = others;
  tickets.push_back(ticket_for(10, 1, both));
  CHECK(slot_pool{tickets}.grant(10) == granted);
}

/// Tickets arrive, wake, end and die in any order.
class busy_pool {
public:
  explicit busy_pool(std::uint64_t seed) : random_{seed} {}

  void arrive() {
    slot_names usable;
    for (const char* slot : {"a", "b", "c", "d"})
      if (random_.below(4) > 0) usable.emplace_back(slot);
    if (!usable.empty()) tickets.push_back(ticket_for(++arrivals_, 1 + random_.below(usable.size()), usable));
  }

  void act() {
    if (random_.below(3) == 0) return arrive();
    if (tickets.empty()) return;
    const auto ticket = tickets.begin() + static_cast<std::ptrdiff_t>(random_.below(tickets.size()));
    if (ticket->held.empty() && random_.below(10) > 0) return wake(*ticket);
    tickets.erase(ticket);
  }

  void wake(queue_ticket& ticket) {
    const slot_names granted = slot_pool{tickets}.grant(ticket.number);
    if (granted.empty()) return;
    REQUIRE(granted.size() == ticket.wanted);
    for (const std::string& slot : granted) REQUIRE(std::ranges::count(ticket.usable, slot) == 1);
    ticket.held = granted;
    std::set<std::string> in_use;
    for (const queue_ticket& each : tickets)
      for (const std::string& slot : each.held) REQUIRE(in_use.insert(slot).second);
    // An earlier ticket that could have used one of these has lost nothing by it.
    for (const queue_ticket& earlier : tickets)
      if (earlier.number < ticket.number && earlier.held.empty() &&
          std::ranges::find_first_of(granted, earlier.usable) != granted.end())
        REQUIRE(!slot_pool{tickets}.grant(earlier.number).empty());
  }

  std::vector<queue_ticket> tickets;

private:
  random_stream random_;
  std::int64_t arrivals_ = 0;
};

TEST_CASE("no slot is held twice, and a ticket is served once those before it have ended") {
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    INFO("seed " << seed);
    busy_pool pool{seed};
    for (int turn = 0; turn < 100; ++turn) pool.act();
    // Newcomers keep coming and are always quicker, and only those who are there now ever end.
    const std::size_t present = pool.tickets.size();
    const std::int64_t last = present == 0 ? 0 : pool.tickets.back().number;
    for (std::size_t round = 0; round <= present; ++round) {
      pool.arrive();
      for (auto ticket = pool.tickets.rbegin(); ticket != pool.tickets.rend(); ++ticket)
        if (ticket->held.empty()) pool.wake(*ticket);
      std::erase_if(pool.tickets,
                    [&](const queue_ticket& ticket) { return ticket.number <= last && !ticket.held.empty(); });
    }
    CHECK(std::ranges::none_of(pool.tickets, [&](const queue_ticket& ticket) { return ticket.number <= last; }));
  }
}

}  // namespace
}  // namespace troupe::testing
