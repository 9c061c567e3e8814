// What a script's process sends. A struct's name is the frame's `type`: see docs/script-protocol.md.
#pragma once

#include "messages/replicas.hpp"
#include "runtime/core/storage/element_type.hpp"
#include "runtime/core/storage/exports.hpp"
#include "runtime/platform/process/frame_socket.hpp"

namespace troupe::frames {

struct ready {
  std::vector<job_id> scorers;
  std::optional<step_number> last_step;
  std::optional<step_number> checkpoint_every;
  bool checkpoint_at_epochs = false;
  std::optional<std::int64_t> data_length;
  bool exact = true;
  std::map<std::string, std::string> state;
  std::int64_t parameters = 0;
  std::int64_t checkpoint_bytes = 0;
  std::int64_t export_bytes = 0;
  std::vector<std::string> imported;
  std::vector<std::string> import_folders;
  std::map<std::string, std::string> packages;
  std::string platform;
  std::map<std::string, double> rates;
  std::map<std::string, std::string> settings;
  std::optional<step_number> own_last_step;
  std::string seed;
};

struct used {
  std::map<std::string, std::int64_t> read;
  std::vector<std::string> written;
};

struct foreseen {
  std::string fault;
};

struct steps {
  step_number first = 0;
  std::vector<batch_number> next_batches;
  std::map<std::string, std::vector<std::optional<double>>> logged;
  std::int64_t epoch = 0;
  std::optional<double> learning_rate;
  bool last = false;
  bool ends_epoch = false;
  std::string non_finite;
  dwell_counts dwell;
};

struct failed {
  std::string kind;
  std::string text;
  std::optional<frames::steps> steps;
  step_number step = 0;
  batch_number next_batch = 0;
  std::string non_finite;
  std::optional<double> loss;
  std::string output;
  bool needs_new_process = false;
  std::optional<std::map<std::string, std::string>> early_variables;
};

struct captured {
  std::string state;
  std::string exports;  // As JSON, like the state. The worker only checks it.
  std::vector<std::vector<std::string>> frozen;
  std::optional<std::vector<std::string>> parameters;
};

struct held {
  std::optional<std::string> description;  // Only Python reads it.
};

struct store {
  int port = 0;
};

struct rows {
  std::string lines;
};

struct scored {
  metric_map metrics;
  std::int64_t examples = 0;
};

struct want_result {
  job_id job;
  step_number step = 0;
};

struct finished {
  std::string output;
};

struct leak {
  std::string name;
  bool is_module = false;
};

struct leaks {
  std::vector<leak> found;
};

struct warning {
  std::string text;
};

struct status {
  std::string text;
};

struct restored {
  std::optional<step_number> last_step;
};

template <class Frame>
bool is(const json& frame) {
  return frame.at("type").get_ref<const std::string&>() == type_name<Frame>();
}

/// Throws `job_error` unless it is such a frame.
template <class Frame>
Frame read(const json& frame) {
  if (!is<Frame>(frame))
    refuse_frame("it is `" + frame.at("type").get<std::string>() + "`, and `" + std::string{type_name<Frame>()} +
                 "` was due");
  try {
    return json_as<Frame>(frame);
  } catch (const std::exception& error) {
    refuse_frame(error.what());
  }
}

}  // namespace troupe::frames
