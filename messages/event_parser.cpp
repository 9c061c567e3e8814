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

/// Fields are asked for in the order in which they were written, so each search starts where the last one ended.
class field_finder {
public:
  explicit field_finder(element source) : fields_{source}, next_{fields_.begin()} {}

  std::optional<element> find(std::string_view name) {
    const std::optional<element> ahead = search(name, next_, fields_.end());
    return ahead ? ahead : search(name, fields_.begin(), next_);
  }

private:
  using place = simdjson::dom::object::iterator;

  std::optional<element> search(std::string_view name, place field, place end) {
    for (; field != end; ++field) {
      if (!field.key_equals(name)) continue;
      const element found = field.value();
      next_ = ++field;
      return found;
    }
    return std::nullopt;
  }

  simdjson::dom::object fields_;
  place next_;
};

template <class T>
T value_of(element source);

template <class T>
void read_fields(field_finder& fields, T& value) {
  if constexpr (!std::is_empty_v<T>) {
    boost::pfr::for_each_field_with_name(value, [&]<class Field>(std::string_view name, Field& field) {
      if (name.ends_with('_')) name.remove_suffix(1);
      if (const std::optional<element> found = fields.find(name)) field = value_of<Field>(*found);
    });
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
    field_finder fields{source};
    read_fields(fields, value);
  }
  return value;
}

template <class... Bodies>
void read_body(std::string_view name, field_finder& fields, std::variant<Bodies...>& body) {
  const auto read_if_named = [&]<class Body>(std::type_identity<Body>) {
    constexpr std::string_view own_name = type_name<Body>();
    if (name == own_name) read_fields(fields, body.template emplace<Body>());
    return name == own_name;
  };
  (read_if_named(std::type_identity<Bodies>{}) || ...);
}

}  // namespace

struct event_parser::state {
  simdjson::dom::parser parser;
};

event_parser::event_parser() : state_{std::make_unique<state>()} {}

event_parser::~event_parser() = default;

std::optional<event_parser::line> event_parser::parse(std::string_view text) {
  try {
    field_finder fields{state_->parser.parse(text.data(), text.size()).value()};
    std::optional<line> parsed = line{};
    parsed->fact.seq = fields.find("seq").value().get_int64();
    const std::string_view name = fields.find("event").value().get_string();
    parsed->fact.time = fields.find("time").value().get_double();
    if (const auto trial = fields.find("trial")) parsed->fact.trial = value_of<trial_id>(*trial);
    read_body(name, fields, parsed->fact.body);
    if (const auto synced = fields.find("synced")) parsed->synced = value_of<std::int64_t>(*synced);
    if (const auto check = fields.find("check")) parsed->check = check->get_string().value();
    return parsed;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace troupe
