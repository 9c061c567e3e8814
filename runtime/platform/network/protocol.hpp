// What nodes and the coordinator say to each other besides CAF's messages. A node opens one connection for each
// purpose, and starts it with a `greeting`. No frame holds a path for the other side to open, but for names inside the
// folders that are a trial's own.
#pragma once

#include "messages/json.hpp"
#include "runtime/platform/network/credentials.hpp"

namespace troupe::protocol {

enum class purpose {
  join,        // `welcome`, then `node_news` and `node_orders` in turn for as long as the node is part of the run.
  link,        // A worker's CAF connection.
  log,         // A worker's output.
  manifest,    // `file_list`: the data and code that the run has published.
  checkpoint,  // `file_list`: the files of one of the checkpoints of the worker's trial.
  get,         // The bytes of a published file.
  put,         // The bytes of the worker's checkpoint or decodes, each piece behind a `piece`.
  list_own,    // `own_files`: what the user's code has written in the trial's folders.
  get_own,     // One of those: a `file_entry`, and its bytes.
  put_own,     // As for `put`.
  remove_own,
};

constexpr auto names_of(purpose /*tag*/) {
  return std::array{"join", "link",     "log",     "manifest", "checkpoint", "get",
                    "put",  "list_own", "get_own", "put_own",  "remove_own"};
}

struct greeting {
  int protocol = protocol_version;
  purpose wants = purpose::join;
  events::node_joined offer;  // To join.
  std::string instance;       // To join: tells a node that comes back from another of the same name.
  std::string session;        // For all else: from the welcome.
  worker_id worker = 0;
  attempt_id attempt;
  checkpoint_ref checkpoint;  // With the files to read. To put, only its step.
  std::int64_t save = 0;      // To put.
  int rank = 0;               // To put.
  std::string hash;           // Of the file to get. To put, of the part, or empty for the step's own file.
  std::string name;           // Of one of the trial's own files, in the run directory.
  bool is_private = false;    // To put that.
};

/// Comes first in the answer to every greeting, and last in the answer to a put.
struct verdict {
  std::string refusal;
  failure_kind kind = failure_kind::lost_peer;
};

struct welcome {
  std::string session;
  std::string name;
  double timeout_secs = 0;
};

struct worker_exit {
  worker_id worker = 0;
  std::string text;
};

struct node_news {
  std::vector<worker_exit> exits;
  bool leaving = false;  // It has been asked to stop, and goes once the coordinator has ended its workers.
};

struct worker_launch {
  worker_id worker = 0;
  engine_kind engine;
};

struct node_orders {
  std::vector<worker_launch> launch;
  std::vector<worker_id> kill;
  bool over = false;
};

struct file_entry {
  std::string hash;
  std::int64_t bytes = 0;
};

struct file_list {
  std::map<std::string, file_entry> files;  // By the name that the config or an import knows them by.
  std::vector<std::string> for_every_job;
};

/// From each name in the run directory to a stamp, which changes when the file does.
using own_files = std::map<std::string, std::string>;

/// With no bytes, it ends a put and has the hash of all that went before.
struct piece {
  std::int64_t bytes = 0;
  std::string hash;
};

}  // namespace troupe::protocol
