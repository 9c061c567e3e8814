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

  /// None if it is no JSON, or a known field has the wrong type or a value that its enum lacks.
  std::optional<line> parse(std::string_view text);

private:
  struct state;
  std::unique_ptr<state> state_;
};

}  // namespace troupe
