#include "messages/interfaces.hpp"

#include <caf/all.hpp>

namespace troupe {
namespace {

template <class... Messages>
void register_each(caf::actor_system_config& config, type_list<Messages...> /*list*/) {
  (config.add_message_type<Messages>(std::string{type_name<Messages>()}), ...);
}

}  // namespace

void register_messages(caf::actor_system_config& config) {
  register_each(config, message_types{});
  // The handles that travel between processes.
  config.add_message_type<worker_actor>("worker_actor");
  config.add_message_type<job_listener_actor>("job_listener_actor");
  config.add_message_type<inspection_listener_actor>("inspection_listener_actor");
}

}  // namespace troupe
