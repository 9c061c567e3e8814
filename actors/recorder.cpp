#include "actors/recorder.hpp"

#include "actors/behaviour.hpp"
#include "runtime/core/base/errors.hpp"

namespace troupe {
namespace {

class recorder : public std::enable_shared_from_this<recorder> {
public:
  recorder(std::shared_ptr<run_store> store, executor& disk, event_view view)
      : store_{std::move(store)}, disk_{disk}, view_{std::move(view)} {}

  void on(const commit& change, const commit_listener_actor& sender, const abort_listener_actor& owner) {
    disk_.post([self = shared_from_this(), change, sender, owner] {
      or_fail_fast("recorder", [&] { self->carry_out(change, sender, owner); });
    });
  }

private:
  void carry_out(commit change, const commit_listener_actor& sender, const abort_listener_actor& owner) {
    try {
      if (!failure_) store_->apply(change);
    } catch (const storage_error& error) {
      failure_ = error.what();
    }
    if (failure_) {
      caf::anon_send(owner, abort_run{*failure_});
      return;
    }
    if (sender) caf::anon_send(sender, committed{});
    for (const event& fact : change.events) view_(fact);
  }

  std::shared_ptr<run_store> store_;
  executor& disk_;
  event_view view_;
  std::optional<std::string> failure_;
};

}  // namespace

recorder_actor spawn_recorder(caf::actor_system& system, std::shared_ptr<run_store> store, executor& disk,
                              event_view view) {
  auto state = std::make_shared<recorder>(std::move(store), disk, std::move(view));
  return spawn_with_state<recorder_actor>(system, "recorder", [state](auto* /*self*/) { return state; });
}

}  // namespace troupe
