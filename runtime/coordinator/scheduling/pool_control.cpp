#include "runtime/coordinator/scheduling/pool_control.hpp"

#include "runtime/core/base/errors.hpp"

namespace troupe {

void pool_control::on(const warm_up_workers& request) {
  for (int started = 0; started < request.count; ++started)
    launch(roster_.add_idle_here(request.engine), local_node, request.engine);
}

void pool_control::on(const hire_worker& request) {
  const job_key key = key_of(request.attempt);
  crews_[key] = {.request = request};
  if (staff(crews_[key])) return;
  waiting_.push_back(key);
  orders_.emplace_back(worker_awaited{request.attempt, roster_.why_waiting(request)});
}

void pool_control::on(const release_worker& request) {
  // Without a crew, `worker_gone` is already on its way.
  const auto found = crews_.find(key_of(request.attempt));
  if (found == crews_.end() || found->second.request.attempt != request.attempt || found->second.loss) return;
  crew& leaving = found->second;
  // LibTorch's replicas are bound to each other, so they are not kept.
  const hire_worker& hired = leaving.request;
  const bool bound = leaving.members.size() > 1 && hired.engine == engine_kind::libtorch;
  // Its workers also keep memory on their GPU, which the queue may give to another run next.
  const bool holds_gpu = !hired.own_slots.empty() && hired.engine == engine_kind::libtorch && hired.device != "cpu";
  if (!leaving.members.empty() && (request.kill || leaving.recalled || bound || holds_gpu))
    return kill_workers(leaving, {request.attempt});
  for (const worker_roster::assignment& member : leaving.members) {
    roster_.make_idle(member.worker);
    workers_.at(member.worker).job.reset();
  }
  std::erase(waiting_, found->first);
  leaving.loss = {request.attempt};
  dismiss(found->first);
}

void pool_control::on(const worker_connected& connected) {
  const auto found = workers_.find(connected.worker);
  if (found == workers_.end()) return;
  found->second.pid = connected.pid;
  if (found->second.job) introduce(crews_.at(*found->second.job));
}

void pool_control::on(const process_exited& exited) {
  const std::optional<job_key> job = take_entry(workers_, exited.worker).job;
  roster_.remove(exited.worker);
  if (!job) return;
  crew& owner = crews_.at(*job);
  const auto member = std::ranges::find(owner.members, exited.worker, &worker_roster::assignment::worker);
  ensure(member != owner.members.end(), "a worker is in the crew of its job");
  const std::string which = owner.request.slots > 1 ? "rank " + std::to_string(member->place.rank) + ": " : "";
  owner.members.erase(member);
  if (!owner.loss) kill_workers(owner, {owner.request.attempt, which + exited.reason, exited.with_its_node});
  if (owner.members.empty()) dismiss(*job);
}

void pool_control::on(const dismiss_idle_workers& /*request*/) {
  for (const worker_id worker : roster_.take_idle_here()) orders_.emplace_back(kill_worker{worker});
}

void pool_control::on(const node_joined& joined) {
  roster_.add_node(joined);
  staff_waiting();
}

void pool_control::on(const node_leaving& leaving) {
  for (const worker_id worker : roster_.remove_node(leaving.node)) {
    const std::optional<job_key>& job = workers_.at(worker).job;
    if (!job) {
      orders_.emplace_back(kill_worker{worker});
    } else if (crew& busy = crews_.at(*job); !std::exchange(busy.recalled, true)) {
      orders_.emplace_back(worker_recalled{busy.request.attempt});
    }
  }
}

void pool_control::launch(worker_id id, const std::string& node, engine_kind engine) {
  workers_[id] = {};
  orders_.emplace_back(launch_worker{id, node, engine});
}

bool pool_control::staff(crew& wanted) {
  wanted.members = roster_.assign(wanted.request);
  for (const worker_roster::assignment& member : wanted.members) {
    if (member.is_new) launch(member.worker, member.node, wanted.request.engine);
    orders_.emplace_back(assign_worker{member.worker, wanted.request});
    workers_.at(member.worker).job = key_of(wanted.request.attempt);
  }
  introduce(wanted);
  return !wanted.members.empty();
}

void pool_control::staff_waiting() {
  std::erase_if(waiting_, [this](const job_key& key) {
    crew& wanted = crews_.at(key);
    if (!staff(wanted)) return false;
    orders_.emplace_back(worker_awaited{wanted.request.attempt, std::nullopt});
    return true;
  });
}

void pool_control::introduce(const crew& hired) {
  const auto is_up = [this](const worker_roster::assignment& member) {
    return workers_.at(member.worker).pid.has_value();
  };
  if (hired.loss || !std::ranges::all_of(hired.members, is_up)) return;
  for (const worker_roster::assignment& member : hired.members)
    orders_.emplace_back(introduce_worker{
        member.worker, {hired.request.attempt, workers_.at(member.worker).pid.value(), member.node, member.place}});
}

void pool_control::kill_workers(crew& ending, worker_gone loss) {
  ending.loss = std::move(loss);
  for (const worker_roster::assignment& member : ending.members) orders_.emplace_back(kill_worker{member.worker});
}

void pool_control::dismiss(const job_key& key) {
  orders_.emplace_back(take_entry(crews_, key).loss.value());
  staff_waiting();
}

}  // namespace troupe
