#include "actors/early_stopper.hpp"

#include "actors/behaviour.hpp"

namespace troupe {
namespace {

class early_stopper {
public:
  early_stopper(early_stopper_actor::pointer self, early_stopping rule) : self_{self}, rule_{std::move(rule)} {}

  void on(const judge_result& request, const verdict_listener_actor& supervisor) {
    if (rule_.stops_at(request.result)) {
      self_->send(supervisor, stop_trial{request.result.step});
    } else {
      self_->send(supervisor, result_accepted{request.result.step});
    }
  }

private:
  early_stopper_actor::pointer self_;
  early_stopping rule_;
};

}  // namespace

early_stopper_actor spawn_early_stopper(caf::actor_system& system, early_stopping rule,
                                        const std::vector<score>& earlier) {
  for (const score& result : earlier) rule.stops_at(result);
  return spawn_with_state<early_stopper_actor>(
      system, "early stopper", [rule](auto* self) { return std::make_shared<early_stopper>(self, rule); });
}

}  // namespace troupe
