#pragma once

#include <caf/actor_cast.hpp>
#include <caf/actor_system.hpp>
#include <caf/send.hpp>
#include <caf/typed_event_based_actor.hpp>

#include "messages/interfaces.hpp"
#include "runtime/core/base/clock.hpp"

namespace troupe {
namespace detail {

template <class State, class... Arguments, class Reply>
auto handler(std::shared_ptr<State> state, caf::typed_mpi<caf::detail::type_list<Arguments...>, Reply>* /*signature*/) {
  return [state = std::move(state)](const Arguments&... arguments) { state->on(arguments...); };
}

template <class Actor, class State, class... Signatures>
typename Actor::behavior_type handlers(const std::shared_ptr<State>& state,
                                       caf::detail::type_list<Signatures...> /*all*/) {
  return {handler(state, static_cast<Signatures*>(nullptr))...};
}

}  // namespace detail

/// Spawns an actor whose state is a plain class with one `on` for each message of its interface; a missing one does not
/// compile. `make` gets the actor's own pointer and returns a shared pointer to the state, which ends with the actor.
template <class Actor, class Make>
Actor spawn_with_state(caf::actor_system& system, Make make) {
  // As an argument rather than a capture: given no argument, CAF 0.17 dereferences a null pointer to an empty tuple.
  return system.spawn(
      [](typename Actor::pointer self, const std::shared_ptr<Make>& shared) -> typename Actor::behavior_type {
        return detail::handlers<Actor>(Make{std::move(*shared)}(self), typename Actor::signatures{});
      },
      std::make_shared<Make>(std::move(make)));
}

/// The actor's own handle, narrowed to one of its roles.
template <class Role, class... Signatures>
Role as(caf::typed_event_based_actor<Signatures...>* self) {
  return caf::typed_actor<Signatures...>{self};
}

/// Has an actor sent `wake_up` at its next deadline. Deadlines mostly move later, so only an earlier one costs a timer.
class alarm {
public:
  template <class Self>
  void set(Self* self, std::optional<instant> deadline) {
    const instant now = self->clock().now();
    if (armed_ && *armed_ <= now) armed_.reset();
    if (!deadline || (armed_ && *armed_ <= *deadline)) return;
    armed_ = deadline;
    self->delayed_send(self, std::max(*deadline - now, duration::zero()), wake_up{});
  }

private:
  std::optional<instant> armed_;
};

}  // namespace troupe
