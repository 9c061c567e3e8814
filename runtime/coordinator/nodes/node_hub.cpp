#include "runtime/coordinator/nodes/node_hub.hpp"

#include <fstream>

#include "runtime/core/base/anchor.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/platform/network/file_transfer.hpp"
#include "runtime/platform/network/own_files.hpp"
#include "runtime/platform/process/process_table.hpp"

namespace troupe {
namespace {

using protocol::purpose;

/// The node sends its news and is answered when there are orders, or after this long. That is the heartbeat both ways,
/// and bounds how late a worker's exit is heard of.
constexpr std::chrono::milliseconds longest_silence{250};

void consent(tls_stream& stream) { stream.send(as_json(protocol::verdict{})); }

/// Any of a script's may come to run inside its trainer.
std::set<job_id> inline_jobs_of(const trial_config& config) {
  if (config.engine() != engine_kind::script) return {};
  const auto jobs = std::views::keys(config.scorers);
  return {jobs.begin(), jobs.end()};
}

}  // namespace

node_hub::node_hub(descriptor socket, const credentials& own, const run_plan& plan, handlers hear)
    : run_directory_{plan.directory},
      timeout_secs_{node_timeout_secs(plan.config.first().recovery)},
      hear_{std::move(hear)},
      inline_jobs_{inline_jobs_of(plan.config.first())},
      catalogue_{plan},
      listener_{
          std::move(socket), {own, tls_context::role::coordinator}, [this](const auto& stream) { serve(stream); }} {}

void node_hub::serve(const std::shared_ptr<tls_stream>& stream) {
  const json frame = stream->receive();
  protocol::greeting greeting;
  try {
    if (frame.value("protocol", 0) != protocol_version)
      throw input_error{"the coordinator",
                        fmt::format("it speaks protocol version {}, and this node speaks {}", protocol_version,
                                    frame.value("protocol", 0)),
                        "use the same release of troupe on every machine"};
    greeting = json_as<protocol::greeting>(frame);
    if (greeting.wants == purpose::join) return serve_node(stream, greeting);
    check_worker(stream, greeting);
    // From here on, the loss of the node is what ends a wait.
    stream->set_timeout(std::nullopt);
  } catch (const std::exception& error) {
    return send_refusal(*stream, error);
  }
  greeting.wants >= purpose::list_own ? serve_own_files(*stream, run_directory_, greeting)
                                      : serve_worker(*stream, greeting);
}

// -- Nodes ------------------------------------------------------------------------------------------------------------

void node_hub::serve_node(const std::shared_ptr<tls_stream>& stream, const protocol::greeting& greeting) {
  const protocol::welcome welcome = admit(stream, greeting);
  std::string reason = "the run is over";
  try {
    consent(*stream);
    stream->send(as_json(welcome));
    stream->set_timeout(from_seconds(timeout_secs_));
    for (protocol::node_orders orders; !orders.over;) {
      orders = exchange(welcome.session, json_as<protocol::node_news>(stream->receive()));
      stream->send(as_json(orders));
    }
  } catch (const std::exception& error) {
    reason = error.what();
  }
  const std::scoped_lock lock{mutex_};
  drop(welcome.session, reason);
}

protocol::welcome node_hub::admit(const std::shared_ptr<tls_stream>& stream, protocol::greeting greeting) {
  events::node_joined& offer = greeting.offer;
  if (offer.node.empty() || offer.node.size() > 255 || offer.slots < 0 || offer.slots > 4096 ||
      offer.labels.size() > 64)
    throw input_error{"the coordinator", "it cannot use this node's name, slots or labels", "see `troupe node --help`"};
  const std::scoped_lock lock{mutex_};
  const auto earlier =
      std::ranges::find_if(nodes_, [&](const auto& known) { return known.second.instance == greeting.instance; });
  if (earlier != nodes_.end()) drop(std::string{earlier->first}, "it has connected anew");
  const std::string wanted = offer.node;
  const auto taken = [&] {
    return offer.node == local_node ||
           std::ranges::any_of(nodes_, [&](const auto& known) { return known.second.name == offer.node; });
  };
  for (int number = 2; taken(); ++number) offer.node = fmt::format("{}-{}", wanted, number);
  // A node that was restarted may be here before its last life has timed out, and should still get its jobs.
  if (offer.node != wanted && wanted != local_node) offer.labels.push_back(wanted);
  const std::string session = random_token();
  nodes_[session] = {.name = offer.node, .instance = greeting.instance, .control = stream};
  hear_.on_joined({offer, stream->peer_address(), stream->own_address()});
  return {session, offer.node, timeout_secs_};
}

protocol::node_orders node_hub::exchange(const std::string& session, const protocol::node_news& news) {
  std::unique_lock lock{mutex_};
  for (const protocol::worker_exit& exit : news.exits) {
    const auto worker = workers_.find(exit.worker);
    if (worker == workers_.end() || worker->second.session != session) continue;
    workers_.erase(worker);
    hear_.on_exit({exit.worker, exit.text});
  }
  if (const auto own = nodes_.find(session); news.leaving && own != nodes_.end() && !own->second.leaving) {
    own->second.leaving = true;
    hear_.on_leaving({own->second.name});
  }
  changed_.wait_for(lock, longest_silence, [&] {
    const auto own = nodes_.find(session);
    return over_ || own == nodes_.end() || !own->second.orders.launch.empty() || !own->second.orders.kill.empty();
  });
  if (!nodes_.contains(session)) throw link_error{"it was replaced"};
  protocol::node_orders orders = std::exchange(nodes_.at(session).orders, {});
  orders.over = over_;
  return orders;
}

void node_hub::drop(const std::string& session, const std::string& reason) {
  const auto entry = nodes_.extract(session);
  if (!entry) return;
  const node& lost = entry.mapped();
  if (!over_) lost.control->cut();
  for (const std::weak_ptr<tls_stream>& weak : lost.streams)
    if (const auto stream = weak.lock()) stream->cut();
  hear_.on_lost({{lost.name, lost.leaving ? "it was asked to stop" : reason}});
  std::erase_if(workers_, [&](const auto& worker) {
    if (worker.second.session != session) return false;
    hear_.on_exit({worker.first, fmt::format("its node {} was lost: {}", lost.name, reason), true});
    return true;
  });
  changed_.notify_all();
}

void node_hub::dismiss_nodes() {
  std::unique_lock lock{mutex_};
  over_ = true;
  changed_.notify_all();
  // A node that misses this would wait an hour for the run to be continued, so it gets as long as for any answer.
  changed_.wait_for(lock, from_seconds(timeout_secs_), [this] { return nodes_.empty(); });
}

// -- Workers ----------------------------------------------------------------------------------------------------------

void node_hub::launch(worker_id worker, const std::string& name, engine_kind engine) {
  const std::scoped_lock lock{mutex_};
  const auto host = std::ranges::find_if(nodes_, [&](const auto& known) { return known.second.name == name; });
  if (host == nodes_.end()) return hear_.on_exit({worker, fmt::format("its node {} was lost", name), true});
  workers_[worker] = {.session = host->first};
  host->second.orders.launch.push_back({worker, engine});
  changed_.notify_all();
}

void node_hub::kill(worker_id worker) {
  const std::scoped_lock lock{mutex_};
  if (const auto found = workers_.find(worker); found != workers_.end())
    nodes_.at(found->second.session).orders.kill.push_back(worker);
  changed_.notify_all();
}

void node_hub::assign(worker_id worker, const hire_worker& job) {
  const std::scoped_lock lock{mutex_};
  if (const auto found = workers_.find(worker); found != workers_.end()) found->second.job = job;
}

void node_hub::check_worker(const std::shared_ptr<tls_stream>& stream, const protocol::greeting& greeting) {
  const std::scoped_lock lock{mutex_};
  const auto worker = workers_.find(greeting.worker);
  if (worker == workers_.end() || worker->second.session != greeting.session)
    throw link_error{"the run has no such worker"};
  // The attempt decides which files are meant, so it must be the very one that the worker was given.
  const bool names_attempt = greeting.wants == purpose::checkpoint || greeting.wants >= purpose::put;
  const attempt_id& given = worker->second.job.attempt;
  attempt_id named = greeting.attempt;
  if (given.job.trains() && inline_jobs_.contains(named.job)) named.job = trainer_job;
  if (names_attempt && (named.number == 0 || named != given || greeting.checkpoint.step < 0))
    throw link_error{"the worker does not have that job"};
  if (greeting.hash.find_first_not_of("0123456789abcdef") != std::string::npos || greeting.hash.size() > 64)
    throw link_error{"that is no hash"};
  std::vector<std::weak_ptr<tls_stream>>& streams = nodes_.at(greeting.session).streams;
  std::erase_if(streams, [](const std::weak_ptr<tls_stream>& weak) { return weak.expired(); });
  streams.push_back(stream);
}

void node_hub::serve_worker(tls_stream& stream, const protocol::greeting& greeting) {
  const attempt_id& attempt = greeting.attempt;
  json answer;
  std::unique_ptr<readable_file> file;
  try {
    if (greeting.wants == purpose::manifest) answer = as_json(catalogue_.manifest());
    if (greeting.wants == purpose::checkpoint)
      answer = as_json(catalogue_.publish_checkpoint(attempt, greeting.checkpoint));
    if (greeting.wants == purpose::get) file = real_file_system().open_for_reading(catalogue_.find(greeting.hash));
  } catch (const std::exception& error) {
    return send_refusal(stream, error);
  }
  consent(stream);
  if (greeting.wants == purpose::link) {
    auto [ours, theirs] = socket_pair();
    hear_.on_link(std::move(theirs));
    stream.pump(std::move(ours));
  } else if (greeting.wants == purpose::log) {
    copy_log(stream, greeting.worker);
  } else if (greeting.wants == purpose::put) {
    const path staged = run_directory_ / layout::staged({attempt, greeting.checkpoint.step, greeting.save,
                                                         greeting.hash, greeting.rank});
    receive_upload(stream, staged, [&](const protocol::file_entry& entry) { catalogue_.note_hash(staged, entry); });
  } else if (file) {
    send_file(stream, *file);
  } else {
    stream.send(answer);
  }
}

void node_hub::copy_log(tls_stream& stream, worker_id worker) {
  std::array<char, 4096> chunk{};
  std::string log;
  while (const std::size_t got = stream.read_some(chunk)) {
    {
      const std::scoped_lock lock{mutex_};
      if (const auto found = workers_.find(worker); found != workers_.end()) log = found->second.job.log_file;
    }
    std::ofstream{anchored_to_change(log), std::ios::app | std::ios::binary}.write(chunk.data(),
                                                                                   static_cast<std::streamsize>(got));
  }
}

}  // namespace troupe
