#pragma once

#include <memory>

#include "messages/events.hpp"

namespace troupe {

/// Reads events from lines of JSON, ignoring the events and fields that it does not know. With simdjson, because a
/// long run has millions.
class event_parser {
public:
  struct line {
    event fact;
    std::optional<std::int64_t> synced;
    std::optional<std::string_view> check;  // Valid until the next call.
  };

  event_parser();
  event_parser(const event_parser&) = delete;
  event_parser& operator=(const event_parser&) = delete;
  ~event_parser();

  /// Fills a new `line` where it lies, since an event is large. False if the text is no JSON object, or a known field
  /// has the wrong type or a value that its enum lacks.
  bool parse(std::string_view text, line& into);

private:
  struct state;
  std::unique_ptr<state> state_;
};

}  // namespace troupe
