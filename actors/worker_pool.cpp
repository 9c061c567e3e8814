#include "actors/worker_pool.hpp"

#include "actors/behaviour.hpp"
#include "runtime/coordinator/scheduling/pool_control.hpp"
#include "runtime/core/base/errors.hpp"

namespace troupe {
namespace {

class worker_pool {
public:
  worker_pool(worker_pool_actor::pointer self, worker_launcher& launcher, worker_roster roster)
      : self_{self}, launcher_{launcher}, control_{std::move(roster)} {}

  template <class Message>
  void on(const Message& message) {
    if constexpr (std::is_same_v<Message, process_exited>) handles_.erase(message.worker);
    control_.on(message);
    for (const pool_order& order : control_.take_orders())
      std::visit([this](const auto& each) { deliver(each); }, order);
  }

  void on(const hire_worker& request, const employer_actor& employer) {
    employers_[pool_control::key_of(request.attempt)] = employer;
    on(request);
  }

  void on(const worker_connected& connected, const worker_actor& handle) {
    if (control_.has(connected.worker)) handles_[connected.worker] = handle;
    on(connected);
  }

  void on(const worker_broke& broke) { throw internal_error{broke.text}; }

private:
  void deliver(const launch_worker& order) {
    launcher_.launch(order.worker, order.node, order.engine, worker_pool_actor{self_});
  }

  void deliver(const kill_worker& order) { launcher_.kill(order.worker); }
  void deliver(const assign_worker& order) { launcher_.assign(order.worker, order.job); }

  void deliver(const introduce_worker& order) {
    self_->send(employers_.at(pool_control::key_of(order.hired.attempt)), order.hired, handles_.at(order.worker));
  }

  void deliver(const worker_gone& gone) {
    self_->send(take_entry(employers_, pool_control::key_of(gone.attempt)), gone);
  }

  template <class News>
  void deliver(const News& news) {
    self_->send(employers_.at(pool_control::key_of(news.attempt)), news);
  }

  worker_pool_actor::pointer self_;
  worker_launcher& launcher_;
  pool_control control_;
  std::map<worker_id, worker_actor> handles_;
  std::map<pool_control::job_key, employer_actor> employers_;
};

}  // namespace

worker_pool_actor spawn_worker_pool(caf::actor_system& system, worker_launcher& launcher, worker_roster roster) {
  return spawn_with_state<worker_pool_actor>(system, "worker pool",
                                             [&launcher, roster = std::move(roster)](auto* self) {
                                               return std::make_shared<worker_pool>(self, launcher, roster);
                                             });
}

}  // namespace troupe
