#include "messages/event_parser.hpp"

#include <simdjson.h>

#include "messages/json.hpp"

namespace troupe {
namespace {

using simdjson::dom::element;

/// Plain values are read directly. The rare others take the general way.
template <class T>
T value_of(element source) {
  if constexpr (std::is_same_v<T, bool>) {
    return source.get_bool();
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(source.get_int64().value());
  } else if constexpr (std::is_same_v<T, std::string>) {
    return std::string{source.get_string().value()};
  } else if constexpr (std::is_same_v<T, metric_map>) {
    metric_map metrics;
    for (const auto& [name, value] : simdjson::dom::object{source}) metrics.emplace(name, value_of<double>(value));
    return metrics;
  } else {
    if constexpr (std::is_same_v<T, double>)
      if (source.is_number()) return source.get_double();
    return json_as<T>(json::parse(simdjson::minify(source)));
  }
}

template <class Body>
Body body_of(simdjson::dom::object source) {
  Body body;
  detail::for_each_field(body, [&]<class Field>(const std::string& name, Field& field) {
    if (element found; source[name].get(found) == simdjson::SUCCESS) field = value_of<Field>(found);
  });
  return body;
}

template <class... Bodies>
void read_body(std::string_view name, simdjson::dom::object source, std::variant<Bodies...>& body) {
  static_cast<void>(((name == type_name<Bodies>() && (body = body_of<Bodies>(source), true)) || ...));
}

}  // namespace

struct event_parser::state {
  simdjson::dom::parser parser;
};

event_parser::event_parser() : state_{std::make_unique<state>()} {}

event_parser::~event_parser() = default;

std::optional<event_parser::line> event_parser::parse(std::string_view text) {
  try {
    const simdjson::dom::object source = state_->parser.parse(text.data(), text.size());
    line parsed{.fact = {.time = source["time"], .seq = source["seq"]}};
    element found;
    if (source["trial"].get(found) == simdjson::SUCCESS) parsed.fact.trial = value_of<trial_id>(found);
    if (source["synced"].get(found) == simdjson::SUCCESS) parsed.synced = value_of<std::int64_t>(found);
    if (source["check"].get(found) == simdjson::SUCCESS) parsed.check = found.get_string().value();
    read_body(source["event"].get_string().value(), source, parsed.fact.body);
    return parsed;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace troupe
