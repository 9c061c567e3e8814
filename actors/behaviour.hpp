#pragma once

#include <caf/actor_cast.hpp>
#include <caf/actor_system.hpp>
#include <caf/send.hpp>
#include <caf/typed_event_based_actor.hpp>

#include "messages/interfaces.hpp"
#include "runtime/core/base/clock.hpp"
#include "runtime/core/base/fail_fast.hpp"

namespace troupe {
namespace detail {

/// Left to CAF, a throw would end this one actor, and the others would wait for it for ever.
template <class State, class... Arguments, class Reply>
auto handler(const char* name, std::shared_ptr<State> state,
             caf::typed_mpi<caf::detail::type_list<Arguments...>, Reply>* /*signature*/) {
  return [name, state = std::move(state)](const Arguments&... arguments) {
    try {
      if (const auto& hook = process_fault_hooks().before_message) hook(name);
      if (state) state->on(arguments...);
    } catch (...) {
      fail_fast(name);
    }
  };
}

template <class Actor, class State, class... Signatures>
typename Actor::behavior_type handlers(const char* name, const std::shared_ptr<State>& state,
                                       caf::detail::type_list<Signatures...> /*all*/) {
  return {handler(name, state, static_cast<Signatures*>(nullptr))...};
}

}  // namespace detail

/// Spawns an actor whose state is a plain class with one `on` for each message of its interface; a missing one does not
/// compile. `make` gets the actor's own pointer and returns a shared pointer to the state, which ends with the actor.
/// If either throws, the process fails fast and gives `name`.
template <class Actor, class Make>
Actor spawn_with_state(caf::actor_system& system, const char* name, Make make) {
  // As an argument rather than a capture: given no argument, CAF 0.17 dereferences a null pointer to an empty tuple.
  return system.spawn(
      [name](typename Actor::pointer self, const std::shared_ptr<Make>& shared) -> typename Actor::behavior_type {
        decltype((*shared)(self)) state;
        or_fail_fast(name, [&] { state = Make{std::move(*shared)}(self); });
        return detail::handlers<Actor>(name, state, typename Actor::signatures{});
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
