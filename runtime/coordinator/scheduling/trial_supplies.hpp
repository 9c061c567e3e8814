// What a scheduler may have to ask for before it starts a trial. Answers come later, and on any thread.
#pragma once

#include <functional>

#include "messages/coordination.hpp"

namespace troupe {

using failure_sink = std::function<void(const std::string&)>;

class slot_supply {
public:
  virtual ~slot_supply() = default;
  /// One request at a time. It is answered with slots once, and before that whenever the reason to wait changes.
  virtual void ask(trial_id trial, int slots, std::function<void(slots_offered)> answer, failure_sink fail) = 0;
  /// Gives back the trial's slots, or withdraws its request.
  virtual void release(trial_id trial) = 0;
};

/// A point of the space that has been tried, or is being tried.
struct tried_point {
  json_text values;
  bool running = false;
  std::optional<double> result;  // None if it went bad.
};

struct search_request {
  std::int64_t point = 0;
  bool maximise = false;
  std::vector<tried_point> tried;
};

class value_search {
public:
  virtual ~value_search() = default;
  /// The answer follows from the request and the run's seed alone.
  virtual void ask(search_request request, std::function<void(values_chosen)> answer, failure_sink fail) = 0;
};

}  // namespace troupe
