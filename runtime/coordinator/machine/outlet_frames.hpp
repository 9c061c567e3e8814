// What the coordinator asks of the Python that has the libraries of stores, notices and trackers. Each request comes
// with a socket of its own, on which `outlet_done` or `unusable` answers it.
#pragma once

#include "runtime/platform/process/fork_frames.hpp"

namespace troupe::frames {

enum class store_verb { put, create, get, list, remove };
constexpr auto names_of(store_verb /*tag*/) { return std::array{"put", "create", "get", "list", "remove"}; }

/// A second descriptor has the object's content, or gets it.
struct store_call {
  store_verb verb = store_verb::list;
  std::string url;
  std::string key;
};

/// With no title, the URL is only checked.
struct notify {
  std::string url;
  std::string title;
  std::string body;
  bool is_bad = false;
};

struct tracked_row {
  step_number step = 0;
  double time = 0;
  metric_map values;
};

/// With no id, the tracker's library is only checked. The tracker passes over the steps that it has.
struct track {
  std::string tracker;
  std::string place;
  std::string id;
  std::string group;
  std::string name;
  std::string folder;
  std::map<std::string, std::string> params;
  std::vector<tracked_row> rows;
  std::string ending;  // Empty while the trial goes on, and then "finished", "failed" or "stopped".
};

struct outlet_done {
  bool found = true;  // False if there is no such object, or for `create` if there was one.
  std::vector<std::string> names;
};

}  // namespace troupe::frames
