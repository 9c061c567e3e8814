#include "runtime/coordinator/scheduling/worker_roster.hpp"

#include <numeric>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

/// A script's job uses its GPU from a process that ends with it.
std::optional<int> gpu_opened_by(const hire_worker& request, int slot) {
  if (request.engine != engine_kind::libtorch || !request.device.starts_with("cuda")) return std::nullopt;
  return request.device == "cuda" ? slot : std::stoi(request.device.substr(request.device.find(':') + 1));
}

bool is_loopback(const std::string& address) { return address.starts_with("127.") || address == "::1"; }

std::vector<int> slots_of(const replica_seat& seat) {
  std::vector<int> slots = seat.more_slots;
  slots.insert(slots.begin(), seat.slot);
  return slots;
}

/// The seat with this number, if each takes `each` of the slots.
replica_seat seat_among(const std::string& node, const std::vector<int>& slots, int number, int each) {
  const auto first = slots.begin() + (static_cast<std::ptrdiff_t>(number) * each);
  return {node, *first, {first + 1, first + each}};
}

}  // namespace

bool answers_to(const events::node_joined& node, const std::string& wanted) {
  return wanted.empty() || node.node == wanted || std::ranges::count(node.labels, wanted) > 0;
}

worker_roster::worker_roster(int local_slots, bool replicas_may_span) : replicas_may_span_{replicas_may_span} {
  add_node({.offer = {.node = local_node, .slots = local_slots}});
}

void worker_roster::add_node(const node_joined& joined) {
  node& added = nodes_[joined.offer.node] = {
      .offer = joined.offer, .address = joined.address, .coordinator_address = joined.coordinator_address};
  for (int slot = 0; slot < joined.offer.slots; ++slot) added.free_slots.insert(slot);
  nodes_.at(local_node).address = joined.coordinator_address;
}

std::vector<worker_id> worker_roster::remove_node(const std::string& name) {
  nodes_.erase(name);
  std::vector<worker_id> left;
  for (const auto& [id, each] : workers_)
    if (each.node == name) left.push_back(id);
  return left;
}

worker_id worker_roster::add_idle_here(engine_kind engine) {
  workers_[++last_worker_] = {.node = local_node, .engine = engine};
  nodes_.at(local_node).idle.emplace(engine, std::nullopt, last_worker_);
  return last_worker_;
}

/// The same as before if they are free, since the order in which NCCL adds up follows which GPU has which rank.
std::vector<replica_seat> worker_roster::seats_for_trainer(const hire_worker& request) const {
  const auto is_free = [this](const replica_seat& seat) {
    const auto host = nodes_.find(seat.node);
    return host != nodes_.end() &&
           std::ranges::all_of(slots_of(seat), [&](int slot) { return host->second.free_slots.contains(slot); });
  };
  if (const auto kept = seats_.find(request.attempt.trial);
      kept != seats_.end() && std::ssize(kept->second) == request.slots && std::ranges::all_of(kept->second, is_free))
    return kept->second;
  const std::vector<replica_seat> seats = choose_seats(request, false);
  return seats.empty() ? choose_seats(request, true) : seats;
}

/// On the emptiest nodes, and on as few as can hold them.
std::vector<replica_seat> worker_roster::choose_seats(const hire_worker& request, bool takes_kept) const {
  std::map<std::string, std::set<int>> free;
  for (const auto& [name, host] : nodes_)
    if (answers_to(host.offer, request.node)) free[name] = host.free_slots;
  for (const auto& [trial, seats] : seats_)
    for (const replica_seat& seat : seats)
      if (!takes_kept && trial != request.attempt.trial && free.contains(seat.node))
        for (const int slot : slots_of(seat)) free.at(seat.node).erase(slot);
  std::vector<std::string> candidates = keys_of(free);
  std::ranges::stable_sort(candidates, std::greater{}, [&](const std::string& name) { return free.at(name).size(); });
  std::vector<replica_seat> chosen;
  for (const std::string& name : candidates) {
    const std::vector<int> slots{free.at(name).begin(), free.at(name).end()};
    for (int seat = 0; seat < std::ssize(slots) / request.slots_each && std::ssize(chosen) < request.slots; ++seat)
      chosen.push_back(seat_among(name, slots, seat, request.slots_each));
    if (!replicas_may_span_) break;
  }
  return std::ssize(chosen) == request.slots ? chosen : std::vector<replica_seat>{};
}

/// Beside its trainer, whose checkpoints are then close by; or else on the least busy node.
worker_roster::node* worker_roster::node_for_scorer(const hire_worker& request) {
  const auto trainer = seats_.find(request.attempt.trial);
  node* best = nullptr;
  for (auto& [name, host] : nodes_) {
    // A node without slots takes only the jobs that ask for it.
    if (!answers_to(host.offer, request.node) || (request.node.empty() && host.offer.slots == 0)) continue;
    if (trainer != seats_.end() && trainer->second.front().node == name) return &host;
    if (best == nullptr || host.busy < best->busy) best = &host;
  }
  return best;
}

worker_roster::assignment worker_roster::take_worker(node& host, const hire_worker& request,
                                                     const std::vector<int>& slots) {
  const attempt_id& attempt = request.attempt;
  const std::optional<int> gpu = gpu_opened_by(request, slots.front());
  const auto first_from = [&](const std::optional<job_id>& job) {
    return std::find_if(host.idle.lower_bound({request.engine, job, 0}), host.idle.end(), [&](const auto& entry) {
      return !gpu || workers_.at(std::get<worker_id>(entry)).gpu.value_or(*gpu) == *gpu;
    });
  };
  const auto suits = [&](auto place) {
    return place != host.idle.end() && std::get<engine_kind>(*place) == request.engine;
  };
  auto idle = first_from(attempt.job);
  if (!suits(idle) || std::get<1>(*idle) != attempt.job) idle = first_from(std::nullopt);
  const auto had_this_slot = [&](const auto& entry) {
    const worker& known = workers_.at(std::get<worker_id>(entry));
    return known.engine == engine_kind::script && known.last_slot == slots.front();
  };
  if (request.slots > 0 && request.engine == engine_kind::script)
    if (const auto same = std::ranges::find_if(host.idle, had_this_slot); same != host.idle.end()) idle = same;
  const bool is_new = !suits(idle);
  const worker_id id = is_new ? ++last_worker_ : std::get<worker_id>(host.idle.extract(idle).value());
  worker& taken = workers_[id];
  taken = {host.offer.node, request.engine, attempt.job, attempt.trial, {}, {}, gpu ? gpu : taken.gpu};
  if (request.slots > 0) taken.held = slots;
  ++host.busy;
  return {.worker = id,
          .is_new = is_new,
          .node = host.offer.node,
          .place = {.slot = slots.front(), .more_slots = {slots.begin() + 1, slots.end()}}};
}

std::vector<worker_roster::assignment> worker_roster::assign(const hire_worker& request) {
  if (request.own_slots.empty()) return request.slots == 0 ? assign_scorer(request) : assign_trainer(request);
  std::vector<assignment> assigned;
  for (int rank = 0; rank < std::max(request.slots, 1); ++rank) {
    const replica_seat seat = seat_among(local_node, request.own_slots, rank, request.slots_each);
    assigned.push_back(take_worker(nodes_.at(local_node), request, slots_of(seat)));
    assigned.back().place.rank = rank;
    assigned.back().place.address = "127.0.0.1";
  }
  return assigned;
}

std::vector<worker_roster::assignment> worker_roster::assign_trainer(const hire_worker& request) {
  const std::vector<replica_seat> seats = seats_for_trainer(request);
  std::vector<assignment> assigned;
  for (const replica_seat& seat : seats) {
    node& host = nodes_.at(seat.node);
    for (const int slot : slots_of(seat)) host.free_slots.erase(slot);
    assignment& next = assigned.emplace_back(take_worker(host, request, slots_of(seat)));
    next.place.rank = static_cast<int>(assigned.size()) - 1;
    next.place.address = address_among(host, seats);
  }
  if (!seats.empty()) seats_[request.attempt.trial] = seats;
  return assigned;
}

/// A node that has come by loopback is on the coordinator's machine, which the others know by another address.
std::string worker_roster::address_among(const node& host, const std::vector<replica_seat>& seats) const {
  if (seats.front().node == seats.back().node) return "127.0.0.1";
  if (!is_loopback(host.address)) return host.address;
  for (const replica_seat& seat : seats)
    if (const std::string& seen = nodes_.at(seat.node).coordinator_address; !seen.empty() && !is_loopback(seen))
      return seen;
  return host.address;
}

std::vector<worker_roster::assignment> worker_roster::assign_scorer(const hire_worker& request) {
  node* host = node_for_scorer(request);
  if (host == nullptr) return {};
  if (const std::vector<int> spare = spare_slots(*host, request); std::ssize(spare) == request.slots_each) {
    assignment apart = take_worker(*host, request, spare);
    workers_.at(apart.worker).borrowed = spare;
    apart.place.is_apart = true;
    return {apart};
  }
  std::vector<int> shared(static_cast<std::size_t>(request.slots_each));
  std::iota(shared.begin(), shared.end(), 0);
  if (const auto trainer = seats_.find(request.attempt.trial); trainer != seats_.end())
    shared = slots_of(trainer->second.front());
  return {take_worker(*host, request, shared)};
}

/// Up to as many as it needs, of those that no trainer will want and no other scorer has.
std::vector<int> worker_roster::spare_slots(const node& host, const hire_worker& request) const {
  if (!request.spare_from || request.device == "cpu" || request.device.starts_with("cuda:")) return {};
  std::set<int> spare{host.free_slots.lower_bound(*request.spare_from), host.free_slots.end()};
  for (const auto& [id, other] : workers_)
    if (other.node == host.offer.node)
      for (const int slot : other.borrowed) spare.erase(slot);
  return {spare.begin(), std::next(spare.begin(), std::min<std::ptrdiff_t>(std::ssize(spare), request.slots_each))};
}

std::string worker_roster::why_waiting(const hire_worker& request) const {
  const std::string which = request.node.empty() ? "" : " named or labelled " + quoted_value(request.node);
  if (request.slots == 0) return "waiting for a node" + which;
  const std::string slots = counted(std::int64_t{request.slots} * request.slots_each, "free slot");
  if (request.slots > 1 && replicas_may_span_) return "waiting for nodes" + which + " with " + slots + " in all";
  return "waiting for a node" + which + " with " + slots +
         (request.slots > 1 ? " (with --trust-network, several nodes would do)" : "");
}

std::vector<worker_id> worker_roster::take_idle_here() {
  std::vector<worker_id> taken;
  for (const auto& entry : std::exchange(nodes_.at(local_node).idle, {})) taken.push_back(std::get<worker_id>(entry));
  return taken;
}

void worker_roster::make_idle(worker_id id) {
  const worker was = workers_.at(id);
  remove(id);
  workers_[id] = {.node = was.node, .engine = was.engine, .job = was.job, .gpu = was.gpu};
  if (!was.held.empty()) workers_[id].last_slot = was.held.front();
  if (const auto host = nodes_.find(was.node); host != nodes_.end()) host->second.idle.emplace(was.engine, was.job, id);
}

void worker_roster::remove(worker_id id) {
  const worker gone = take_entry(workers_, id);
  const auto host = nodes_.find(gone.node);
  if (host == nodes_.end()) return;
  host->second.idle.erase({gone.engine, gone.job, id});
  if (gone.trial) --host->second.busy;
  host->second.free_slots.insert(gone.held.begin(), gone.held.end());
}

}  // namespace troupe
