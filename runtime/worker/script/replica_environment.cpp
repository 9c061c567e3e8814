#include "runtime/worker/script/replica_environment.hpp"

#include <fmt/format.h>
#include <ifaddrs.h>
#include <netdb.h>

namespace troupe {
namespace {

constexpr const char* store_key = "store";
constexpr const char* loopback = "127.0.0.1";

std::string own_address(const job_setup& setup) {
  return setup.crew.empty() || setup.place.address.empty() ? loopback : setup.place.address;
}

bool is_loopback(const std::string& address) { return address.starts_with("127.") || address == "::1"; }

/// Gloo and NCCL are told an interface, and would otherwise go by the host's name.
std::string interface_with(const std::string& address) {
  if (is_loopback(address)) return "lo";
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) first = nullptr;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> all{first, ::freeifaddrs};
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    std::array<char, NI_MAXHOST> text{};
    if (each->ifa_addr != nullptr &&
        ::getnameinfo(each->ifa_addr, sizeof(sockaddr_in6), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) ==
            0 &&
        address == text.data())
      return each->ifa_name;
  }
  throw job_error{failure_kind::misuse,
                  fmt::format("the coordinator sees this machine as {}, which is not an address of its own\n  fix: let "
                              "the nodes reach each other without address translation",
                              address)};
}

}  // namespace

endpoint find_store(const job_setup& setup) {
  if (setup.place.rank == 0) return {own_address(setup), 0};
  const rendezvous::bytes text = setup.meeting->await(store_key + setup.stand_in, setup.gives_up);
  return endpoint::parse({text.begin(), text.end()}, "the ranks' store");
}

void announce_store(const job_setup& setup, int port) {
  if (setup.crew.empty() || !setup.meeting) return;
  const std::string text = endpoint{own_address(setup), port}.text();
  setup.meeting->publish(store_key + setup.stand_in, {text.begin(), text.end()});
}

std::vector<replica_seat> seats_here(const job_setup& setup) {
  if (setup.crew.empty()) return {{local_node, setup.place.slot, setup.place.more_slots}};
  std::vector<replica_seat> seats = setup.crew;
  const std::string& own = setup.crew.at(static_cast<std::size_t>(setup.place.rank)).node;
  std::erase_if(seats, [&](const replica_seat& seat) { return seat.node != own; });
  return seats;
}

std::map<std::string, std::string> replica_environment(const job_setup& setup, const endpoint& store) {
  const std::vector<replica_seat> seats = seats_here(setup);
  // The replicas of one node have consecutive ranks.
  int nodes = 1;
  int node_rank = 0;
  for (std::size_t rank = 1; rank < setup.crew.size(); ++rank) {
    if (setup.crew[rank].node == setup.crew[rank - 1].node) continue;
    ++nodes;
    if (std::cmp_less_equal(rank, setup.place.rank)) ++node_rank;
  }
  const std::string rank = std::to_string(setup.place.rank);
  const std::string world = std::to_string(std::max<std::size_t>(1, setup.crew.size()));
  std::map<std::string, std::string> environment{
      {"RANK", rank},
      {"WORLD_SIZE", world},
      {"LOCAL_RANK", std::to_string(std::ranges::find(seats, setup.place.slot, &replica_seat::slot) - seats.begin())},
      {"LOCAL_WORLD_SIZE", std::to_string(seats.size())},
      {"GROUP_RANK", std::to_string(node_rank)},
      {"GROUP_WORLD_SIZE", std::to_string(nodes)},
      {"ROLE_NAME", "default"},
      {"ROLE_RANK", rank},
      {"ROLE_WORLD_SIZE", world},
      {"MASTER_ADDR", store.host},
      {"TORCHELASTIC_RUN_ID", "none"},
      {"TORCHELASTIC_RESTART_COUNT", "0"},
      {"TORCHELASTIC_MAX_RESTARTS", "0"},
      // Or rank 0 would serve a store of its own, on every interface.
      {"TORCHELASTIC_USE_AGENT_STORE", "True"}};
  for (const char* name : {"GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"}) {
    // A cluster's own choice of network holds between machines. On one machine, only the config can ask for more.
    const bool chosen = setup.config.script().environment.contains(name) || (nodes > 1 && std::getenv(name) != nullptr);
    if (!chosen) environment[name] = interface_with(own_address(setup));
  }
  return environment;
}

}  // namespace troupe
