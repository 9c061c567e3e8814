#include "tests/support/simulated_worker.hpp"

#include <caf/all.hpp>

#include "actors/worker.hpp"

namespace troupe::testing {
namespace {

template <class... Messages>
std::string describe_first(const caf::message& content, type_list<Messages...> /*all*/) {
  std::string text;
  static_cast<void>(
      ((content.match_element<Messages>(0) && (text = describe(content.get_as<Messages>(0)), true)) || ...));
  return text;
}

}  // namespace

void simulated_worker::timed_executor::post(std::function<void()> task) {
  inner.post([this, task = std::move(task)] {
    const instant start = std::chrono::steady_clock::now();
    task();
    seconds += to_seconds(std::chrono::steady_clock::now() - start);
  });
}

simulated_worker::simulated_worker(surroundings around, worker_id id, worker_pool_actor pool)
    : around_{std::move(around)},
      id_{id},
      pool_{std::move(pool)},
      compute_{around_.lanes.add()},
      disk_{around_.lanes.add()},
      inbound_{around_.lanes.add()},
      outbound_{around_.lanes.add()},
      engine_{make_scripted_engine(around_.lines, around_.kind)},
      actor_{spawn_worker(around_.system, {*engine_, files_, timed_compute_, timed_disk_, [] { return false; }})},
      command_socket_{spawn_socket([this](caf::message command) { on_command(std::move(command)); })} {
  outbound_.post([this] {
    if (!dead_)
      caf::anon_send(pool_, worker_connected{id_, static_cast<int>(id_)},
                     caf::actor_cast<worker_actor>(command_socket_));
  });
}

/// The one untyped actor: like a socket, it takes anything.
caf::actor simulated_worker::spawn_socket(std::function<void(caf::message)> on_message) {
  const auto socket = [](caf::event_based_actor* self, const std::function<void(caf::message)>& hear) -> caf::behavior {
    self->set_default_handler([hear](caf::scheduled_actor*, caf::message_view& view) -> caf::result<caf::message> {
      hear(view.move_content_to_message());
      return caf::delegated<caf::message>{};
    });
    return {[](const caf::unit_t&) {}};
  };
  return around_.system.spawn(socket, std::move(on_message));
}

void simulated_worker::carry(lane& direction, const caf::actor& receiver, const caf::message& content) {
  if (around_.transcript != nullptr) around_.transcript->push_back(describe_first(content, message_types{}));
  const int copies = around_.disorder != nullptr && around_.disorder->below(20) == 0 ? 2 : 1;
  for (int copy = 0; copy < copies; ++copy) direction.post([receiver, content] { caf::anon_send(receiver, content); });
}

void simulated_worker::on_command(caf::message command) {
  if (dead_) return;
  if (command.match_element<start_job>(0)) {
    const auto start = command.get_as<start_job>(0);
    attempt_ = start.attempt;
    rank_ = start.place.rank;
    supervisor_ = command.get_as<job_listener_actor>(1);
    const caf::actor socket = spawn_socket([this, supervisor = caf::actor_cast<caf::actor>(supervisor_)](
                                               const caf::message& report) { on_report(supervisor, report); });
    command = caf::make_message(start, caf::actor_cast<job_listener_actor>(socket));
    around_.on_job(*this);
  }
  if (command.match_element<checkpoint_saved>(0)) lease_ = command.get_as<checkpoint_saved>(0).checkpoint.step;
  carry(inbound_, caf::actor_cast<caf::actor>(actor_), command);
}

void simulated_worker::on_report(const caf::actor& supervisor, const caf::message& report) {
  if (silent_) return;
  const bool is_free_after_failing =
      report.match_element<job_failed>(0) && report.get_as<job_failed>(0).worker_is_sound;
  if (report.match_element<job_stopped>(0) || is_free_after_failing) attempt_.reset();
  if (!attempt_ || report.match_element<eval_done>(0) || report.match_element<decode_done>(0)) lease_.reset();
  if (around_.disorder != nullptr && !report.match_element<job_alive>(0) && !report.match_element<replica_beat>(0))
    past_reports_.emplace_back(supervisor, report);
  carry(outbound_, supervisor, report);
}

void simulated_worker::repeat_old_report() {
  if (past_reports_.empty()) return;
  const auto& [supervisor, report] = past_reports_[around_.disorder->below(past_reports_.size())];
  outbound_.post([receiver = supervisor, content = report] { caf::anon_send(receiver, content); });
}

void simulated_worker::forge(const job_report& report) const {
  std::visit([this](const auto& content) { caf::anon_send(supervisor_, content); }, report);
}

void simulated_worker::forge(const checkpoint_saved& offer) const { caf::anon_send(actor_, offer); }

void simulated_worker::freeze() {
  silent_ = true;
  for (lane* thread : {&compute_, &disk_, &inbound_}) thread->close();
}

// What it has already sent may still arrive, even after the news of its death.
void simulated_worker::die(bool with_its_node) {
  if (dead_) return;
  dead_ = true;
  freeze();
  attempt_.reset();
  lease_.reset();
  caf::anon_send_exit(actor_, caf::exit_reason::kill);
  const auto tell_pool = [this, with_its_node] {
    caf::anon_send(pool_, process_exited{id_, "its process was killed", with_its_node});
  };
  // The hub reports a node's workers in one go with the node itself.
  if (with_its_node) return tell_pool();
  around_.lanes.add().post(tell_pool);
}

}  // namespace troupe::testing
