#include "runtime/coordinator/scheduling/worker_roster.hpp"

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

/// A script's job uses its GPU from a process that ends with it.
std::optional<int> gpu_opened_by(const hire_worker& request, int slot) {
  if (request.engine != engine_kind::libtorch || !request.device.starts_with("cuda")) return std::nullopt;
  return request.device == "cuda" ? slot : std::stoi(request.device.substr(request.device.find(':') + 1));
}

}  // namespace

bool answers_to(const events::node_joined& node, const std::string& wanted) {
  return wanted.empty() || node.node == wanted || std::ranges::count(node.labels, wanted) > 0;
}

worker_roster::worker_roster(int local_slots, bool replicas_may_span) : replicas_may_span_{replicas_may_span} {
  add_node({.offer = {.node = local_node, .slots = local_slots}});
}

void worker_roster::add_node(const node_joined& joined) {
  node& added = nodes_[joined.offer.node] = {.offer = joined.offer, .address = joined.address};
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

/// The node for each rank: the emptiest first, and as few as can hold them.
std::vector<worker_roster::node*> worker_roster::nodes_for_trainer(const hire_worker& request) {
  std::vector<node*> candidates;
  for (auto& [name, host] : nodes_)
    if (answers_to(host.offer, request.node)) candidates.push_back(&host);
  std::ranges::stable_sort(candidates, std::greater{}, [](const node* host) { return host->free_slots.size(); });
  const auto needed = static_cast<std::size_t>(request.slots);
  std::vector<node*> chosen;
  for (node* host : candidates) {
    chosen.insert(chosen.end(), std::min(host->free_slots.size(), needed - chosen.size()), host);
    if (!replicas_may_span_) break;
  }
  return chosen.size() == needed ? chosen : std::vector<node*>{};
}

/// Beside its trainer, whose checkpoints are then close by; or else on the least busy node.
worker_roster::node* worker_roster::node_for_scorer(const hire_worker& request) {
  const auto trainer = trainers_.find(request.attempt.trial);
  node* best = nullptr;
  for (auto& [name, host] : nodes_) {
    // A node without slots takes only the jobs that ask for it.
    if (!answers_to(host.offer, request.node) || (request.node.empty() && host.offer.slots == 0)) continue;
    if (trainer != trainers_.end() && workers_.at(trainer->second).node == name) return &host;
    if (best == nullptr || host.busy < best->busy) best = &host;
  }
  return best;
}

worker_roster::assignment worker_roster::take_worker(node& host, const hire_worker& request, int slot) {
  const attempt_id& attempt = request.attempt;
  const std::optional<int> gpu = gpu_opened_by(request, slot);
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
  const bool is_new = !suits(idle);
  const worker_id id = is_new ? ++last_worker_ : std::get<worker_id>(host.idle.extract(idle).value());
  worker& taken = workers_[id];
  taken = {host.offer.node, request.engine, attempt.job, attempt.trial, std::nullopt, gpu ? gpu : taken.gpu};
  if (request.slots > 0) taken.slot = slot;
  ++host.busy;
  return {.worker = id, .is_new = is_new, .node = host.offer.node, .place = {.slot = slot}};
}

std::vector<worker_roster::assignment> worker_roster::assign(const hire_worker& request) {
  std::vector<assignment> assigned;
  if (!request.own_slots.empty()) {
    for (int rank = 0; rank < std::max(request.slots, 1); ++rank) {
      assigned.push_back(
          take_worker(nodes_.at(local_node), request, request.own_slots.at(static_cast<std::size_t>(rank))));
      assigned.back().place.rank = rank;
      assigned.back().place.address = "127.0.0.1";
    }
    return assigned;
  }
  if (request.slots == 0) {
    node* host = node_for_scorer(request);
    if (host == nullptr) return {};
    const auto trainer = trainers_.find(request.attempt.trial);
    const int slot = trainer == trainers_.end() ? 0 : workers_.at(trainer->second).slot.value_or(0);
    return {take_worker(*host, request, slot)};
  }
  const std::vector<node*> hosts = nodes_for_trainer(request);
  for (node* host : hosts) {
    assignment& next =
        assigned.emplace_back(take_worker(*host, request, host->free_slots.extract(host->free_slots.begin()).value()));
    next.place.rank = static_cast<int>(assigned.size()) - 1;
    next.place.address = hosts.front() == hosts.back() ? "127.0.0.1" : host->address;
  }
  if (!assigned.empty()) trainers_[request.attempt.trial] = assigned.front().worker;
  return assigned;
}

std::string worker_roster::why_waiting(const hire_worker& request) const {
  const std::string which = request.node.empty() ? "" : " named or labelled " + quoted_value(request.node);
  if (request.slots == 0) return "waiting for a node" + which;
  const std::string slots = counted(request.slots, "free slot");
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
  if (const auto host = nodes_.find(was.node); host != nodes_.end()) host->second.idle.emplace(was.engine, was.job, id);
}

void worker_roster::remove(worker_id id) {
  const worker gone = take_entry(workers_, id);
  if (const auto trainer = trainers_.find(gone.trial.value_or(-1)); trainer != trainers_.end() && trainer->second == id)
    trainers_.erase(trainer);
  const auto host = nodes_.find(gone.node);
  if (host == nodes_.end()) return;
  host->second.idle.erase({gone.engine, gone.job, id});
  if (gone.trial) --host->second.busy;
  if (gone.slot) host->second.free_slots.insert(*gone.slot);
}

}  // namespace troupe
