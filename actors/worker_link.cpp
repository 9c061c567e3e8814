#include "actors/worker_link.hpp"

#include <caf/all.hpp>
#include <caf/detail/get_root_uuid.hpp>
#include <caf/io/basp_broker.hpp>
#include <caf/io/middleman.hpp>
#include <caf/io/network/native_socket.hpp>
#include <caf/io/scribe.hpp>

#include "runtime/platform/network/credentials.hpp"

// CAF names a process by its machine's MAC addresses, its root disk and its pid, which cloned containers share. Two
// live workers with one name would have their messages mixed up. This takes the place of CAF's own function.
std::string caf::detail::get_root_uuid() { return troupe::random_token(); }

namespace troupe {
namespace {

constexpr std::uint16_t no_port = 0;

caf::actor broker_of(caf::actor_system& system) {
  return system.middleman().named_broker<caf::io::basp_broker>(caf::atom("BASP"));
}

caf::io::scribe_ptr scribe_for(caf::actor_system& system, descriptor socket) {
  caf::io::network::nonblocking(socket.get(), true);
  return system.middleman().backend().new_scribe(socket.release());
}

}  // namespace

linked_system_config::linked_system_config() {
  load<caf::io::middleman>();
  register_messages(*this);
  // Work stealing polls, and so costs CPU time while idle. No handler blocks, so one thread is enough.
  set("scheduler.policy", caf::atom("sharing"));
  set("scheduler.max-threads", 1);
  set("middleman.workers", 0);
  // CAF would otherwise read settings from a file of this name in the user's working directory.
  config_file_path.clear();
}

void offer_pool(caf::actor_system& system, const worker_pool_actor& pool, descriptor socket) {
  caf::anon_send(broker_of(system), caf::publish_atom_v, scribe_for(system, std::move(socket)), no_port,
                 caf::actor_cast<caf::strong_actor_ptr>(pool), std::set<std::string>{});
}

worker_pool_actor connect_to_pool(caf::actor_system& system, descriptor socket) {
  // Long, because the coordinator may have been suspended. If it has died, the kernel ends this process anyway.
  constexpr std::chrono::seconds patience{3600};
  worker_pool_actor pool;
  const caf::scoped_actor self{system};
  self->request(broker_of(system), patience, caf::connect_atom_v, scribe_for(system, std::move(socket)), no_port)
      .receive([&](const caf::node_id& /*node*/, const caf::strong_actor_ptr& offered,
                   const std::set<std::string>& /*interface*/) { pool = caf::actor_cast<worker_pool_actor>(offered); },
               [](const caf::error& /*gone*/) {});
  return pool;
}

}  // namespace troupe
