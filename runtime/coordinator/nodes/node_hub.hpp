#pragma once

#include "messages/coordination.hpp"
#include "runtime/coordinator/nodes/file_catalogue.hpp"
#include "runtime/platform/network/tls_listener.hpp"

namespace troupe {

/// The coordinator's side of its nodes. Its handlers are called from the connections' threads, one at a time.
class node_hub {
public:
  struct handlers {
    std::function<void(const node_joined&)> on_joined;
    std::function<void(const node_leaving&)> on_leaving;
    std::function<void(const node_lost&)> on_lost;
    /// A worker's CAF connection, which has passed the handshake.
    std::function<void(descriptor)> on_link;
    std::function<void(const process_exited&)> on_exit;
  };

  node_hub(descriptor socket, const credentials& own, const run_plan& plan, handlers hear);

  void launch(worker_id worker, const std::string& node, engine_kind engine);
  void kill(worker_id worker);
  /// From now on the worker may upload for this attempt alone, and its output goes to this job's log.
  void assign(worker_id worker, const hire_worker& job);

  /// Tells the nodes that the run is over, and waits briefly for them to have heard.
  void dismiss_nodes();

private:
  struct node {
    std::string name;
    std::string instance;
    std::shared_ptr<tls_stream> control;
    std::vector<std::weak_ptr<tls_stream>> streams;
    protocol::node_orders orders;
    bool leaving = false;
  };

  struct remote_worker {
    std::string session;
    hire_worker job;
  };

  void serve(const std::shared_ptr<tls_stream>& stream);
  void serve_node(const std::shared_ptr<tls_stream>& stream, const protocol::greeting& greeting);
  protocol::welcome admit(const std::shared_ptr<tls_stream>& stream, protocol::greeting greeting);
  protocol::node_orders exchange(const std::string& session, const protocol::node_news& news);
  void drop(const std::string& session, const std::string& reason);
  void serve_worker(tls_stream& stream, const protocol::greeting& greeting);
  void check_worker(const std::shared_ptr<tls_stream>& stream, const protocol::greeting& greeting);
  void copy_log(tls_stream& stream, worker_id worker);

  path run_directory_;
  double timeout_secs_;
  handlers hear_;
  std::set<job_id> inline_jobs_;
  file_catalogue catalogue_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, node>
      nodes_;  // By session. A node that comes back has a new one, and the old is good for nothing.
  std::map<worker_id, remote_worker> workers_;
  bool over_ = false;
  tls_listener listener_;
};

}  // namespace troupe
