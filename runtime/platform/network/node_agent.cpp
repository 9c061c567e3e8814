#include "runtime/platform/network/node_agent.hpp"

#include "runtime/core/base/errors.hpp"
#include "runtime/platform/process/installation.hpp"

namespace troupe {

node_agent::node_agent(const node_options& options, process_table& processes)
    : options_{options},
      processes_{processes},
      link_{options.join_file},
      control_{link_.open({.offer = options.offer, .instance = options.instance})},
      welcome_{json_as<protocol::welcome>(control_->receive())} {
  control_->set_timeout(from_seconds(welcome_.timeout_secs));
}

node_agent::~node_agent() {
  for (const auto& [id, each] : workers_) processes_.kill(each.ticket);
  while (!workers_.empty()) clear_away(workers_.begin()->first);
}

void node_agent::serve(const std::function<bool()>& is_leaving) {
  for (protocol::node_orders orders; !orders.over;) {
    std::unique_lock lock{mailbox_->mutex};
    protocol::node_news news = std::exchange(mailbox_->news, {});
    lock.unlock();
    news.leaving = is_leaving();
    for (const protocol::worker_exit& exit : news.exits) clear_away(exit.worker);
    control_->send(as_json(news));
    orders = json_as<protocol::node_orders>(control_->receive());
    for (const auto& [id, engine] : orders.launch) launch(id, engine);
    for (const worker_id id : orders.kill)
      if (workers_.contains(id)) processes_.kill(workers_.at(id).ticket);
    if (news.leaving && workers_.empty()) return;
  }
}

descriptor node_agent::connect(worker& owner, worker_id id, protocol::purpose wants) {
  std::unique_ptr<tls_stream> opened = link_.open({.wants = wants, .session = welcome_.session, .worker = id});
  auto [ours, theirs] = socket_pair();
  owner.pumps.emplace_back([stream = owner.streams.emplace_back(std::move(opened)),
                            socket = std::move(ours)]() mutable { stream->pump(std::move(socket)); });
  return std::move(theirs);
}

void node_agent::launch(worker_id id, engine_kind engine) {
  worker& started = workers_[id];
  process_spec spec{
      .command = {worker_program(engine), "serve", std::to_string(id), std::to_string(::getpid()), "--join",
                  options_.join_file, "--session", welcome_.session, "--cache", options_.cache, "--cache-bytes",
                  std::to_string(options_.cache_bytes), "--fetch-all", fmt::to_string(options_.fetches_all),
                  "--scratch", options_.scratch / welcome_.session / std::to_string(id)},
      .is_worker = true};
  spec.output_stream = connect(started, id, protocol::purpose::log);
  spec.channel = connect(started, id, protocol::purpose::link);
  if (engine == engine_kind::script) spec.fork_requests = forks_.requests();
  started.ticket = processes_.start(std::move(spec), [box = mailbox_, id](const process_end& end) {
    const std::scoped_lock lock{box->mutex};
    box->news.exits.push_back({id, "its process " + end.text});
  });
}

void node_agent::clear_away(worker_id id) {
  for (const std::shared_ptr<tls_stream>& stream : workers_.at(id).streams) stream->cut();
  workers_.erase(id);
  std::error_code in_use;
  std::filesystem::remove_all(options_.scratch / welcome_.session / std::to_string(id), in_use);
}

}  // namespace troupe
