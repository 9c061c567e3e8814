#include "messages/event_parser.hpp"

#include <simdjson.h>

#include "messages/json.hpp"

namespace troupe {
namespace {

using simdjson::dom::element;

double number_of(element source) {
  if (source.is_number()) return source.get_double();
  const std::string_view word = source.get_string();
  if (word == "nan") return std::numeric_limits<double>::quiet_NaN();
  if (word == "inf") return std::numeric_limits<double>::infinity();
  if (word == "-inf") return -std::numeric_limits<double>::infinity();
  throw std::invalid_argument{"not a number"};
}

template <class Key>
Key key_of(std::string_view text) {
  if constexpr (std::is_integral_v<Key>) {
    return static_cast<Key>(std::stoll(std::string{text}));
  } else if constexpr (std::is_same_v<Key, job_id>) {
    return job_id::parse(text).value();
  } else {
    return Key{text};
  }
}

/// Reads what `as_json` wrote. A field that `source` lacks keeps its default.
template <class T>
T value_of(element source) {
  T value{};
  if constexpr (std::is_same_v<T, json_text>) {
    value.text = simdjson::minify(source);
  } else if constexpr (std::is_same_v<T, std::string>) {
    value = source.get_string().value();
  } else if constexpr (std::is_same_v<T, job_id>) {
    value = key_of<job_id>(source.get_string());
  } else if constexpr (std::is_same_v<T, bool>) {
    value = source.get_bool();
  } else if constexpr (std::is_enum_v<T>) {
    const auto names = names_of(T{});
    const auto found = std::ranges::find(names, source.get_string().value());
    if (found == names.end()) throw std::invalid_argument{"unknown value"};
    value = static_cast<T>(found - names.begin());
  } else if constexpr (std::is_floating_point_v<T>) {
    value = number_of(source);
  } else if constexpr (std::is_unsigned_v<T>) {
    value = static_cast<T>(source.get_uint64().value());
  } else if constexpr (std::is_integral_v<T>) {
    value = static_cast<T>(source.get_int64().value());
  } else if constexpr (detail::is_a<T, std::optional>) {
    if (!source.is_null()) value = value_of<typename T::value_type>(source);
  } else if constexpr (detail::is_a<T, std::vector>) {
    for (const element item : simdjson::dom::array{source}) value.push_back(value_of<typename T::value_type>(item));
  } else if constexpr (detail::is_a<T, std::map>) {
    for (const auto& [key, item] : simdjson::dom::object{source})
      value[key_of<typename T::key_type>(key)] = value_of<typename T::mapped_type>(item);
  } else {
    const simdjson::dom::object fields{source};
    detail::for_each_field(value, [&]<class Field>(const std::string& name, Field& field) {
      if (element found; fields[name].get(found) == simdjson::SUCCESS) field = value_of<Field>(found);
    });
  }
  return value;
}

template <class... Bodies>
void read_body(std::string_view name, element source, std::variant<Bodies...>& body) {
  const auto read_if_named = [&]<class Body>(std::type_identity<Body>) {
    constexpr std::string_view own_name = type_name<Body>();
    if (name == own_name) body = value_of<Body>(source);
  };
  (read_if_named(std::type_identity<Bodies>{}), ...);
}

}  // namespace

struct event_parser::state {
  simdjson::dom::parser parser;
};

event_parser::event_parser() : state_{std::make_unique<state>()} {}

event_parser::~event_parser() = default;

std::optional<event_parser::line> event_parser::parse(std::string_view text) {
  try {
    const element source = state_->parser.parse(text.data(), text.size());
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
