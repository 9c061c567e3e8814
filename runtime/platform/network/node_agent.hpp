#pragma once

#include <mutex>
#include <thread>

#include "runtime/platform/network/coordinator_link.hpp"
#include "runtime/platform/process/fork_servers.hpp"
#include "runtime/platform/process/process_table.hpp"

namespace troupe {

struct node_options {
  path join_file;
  events::node_joined offer;
  std::string instance;
  path cache;
  std::int64_t cache_bytes = 0;
  bool fetches_all = false;
  path scratch;  // This node process's own, inside the cache.
};

/// One stay of a node in a run: it starts and kills workers as it is told, and carries their connections.
/// When it ends, however that is, so do its workers.
class node_agent {
public:
  /// Joins. Throws `link_error` if it is worth trying again, and `input_error` if not.
  node_agent(const node_options& options, process_table& processes);
  node_agent(const node_agent&) = delete;
  node_agent& operator=(const node_agent&) = delete;
  ~node_agent();

  const std::string& name() const { return welcome_.name; }
  const endpoint& coordinator() const { return link_.address(); }

  /// Returns when the run is over or, once `is_leaving`, when the coordinator has had the jobs here save and has ended
  /// their workers. Throws `link_error` if the coordinator is lost.
  void serve(const std::function<bool()>& is_leaving);

private:
  struct worker {
    process_table::ticket ticket = 0;
    std::vector<std::shared_ptr<tls_stream>> streams;
    std::vector<std::jthread> pumps;
  };

  /// Outlives the agent, because a process's end may be heard of later.
  struct mailbox {
    std::mutex mutex;
    protocol::node_news news;
  };

  void launch(worker_id id, engine_kind engine);
  descriptor connect(worker& owner, worker_id id, protocol::purpose wants);
  void clear_away(worker_id id);

  const node_options& options_;
  process_table& processes_;
  fork_servers forks_;  // A run that is continued may have other packages.
  coordinator_link link_;
  std::unique_ptr<tls_stream> control_;
  protocol::welcome welcome_;
  std::shared_ptr<mailbox> mailbox_ = std::make_shared<mailbox>();
  std::map<worker_id, worker> workers_;
};

}  // namespace troupe
