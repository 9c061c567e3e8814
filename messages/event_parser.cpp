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

/// Fields are asked for in the order in which they were written, so the one after the last is tried first.
class field_finder {
public:
  explicit field_finder(element source) : fields_{source}, next_{fields_.begin()} {}

  /// Inlined, since comparing with a name that is a constant takes a few instructions.
  [[gnu::always_inline]] bool find(std::string_view name, element& found) {
    if (next_ == fields_.end() || next_.key() != name) return search(name, found);
    found = next_.value();
    ++next_;
    return true;
  }

  element at(std::string_view name) {
    element found;
    if (!find(name, found)) throw std::invalid_argument{"a field is missing"};
    return found;
  }

private:
  [[gnu::noinline]] bool search(std::string_view name, element& found) {
    for (auto field = fields_.begin(); field != fields_.end(); ++field) {
      if (!field.key_equals(name)) continue;
      found = field.value();
      next_ = ++field;
      return true;
    }
    return false;
  }

  simdjson::dom::object fields_;
  simdjson::dom::object::iterator next_;
};

template <class T>
T value_of(element source);

template <class T>
void read_fields(field_finder& fields, T& value) {
  if constexpr (!std::is_empty_v<T>) {
    boost::pfr::for_each_field_with_name(value, [&]<class Field>(std::string_view name, Field& field) {
      if (name.ends_with('_')) name.remove_suffix(1);
      if (element found; fields.find(name, found)) field = value_of<Field>(found);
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
    parsed->fact.seq = fields.at("seq").get_int64();
    const std::string_view name = fields.at("event").get_string();
    parsed->fact.time = fields.at("time").get_double();
    element found;
    if (fields.find("trial", found)) parsed->fact.trial = value_of<trial_id>(found);
    read_body(name, fields, parsed->fact.body);
    if (fields.find("synced", found)) parsed->synced = value_of<std::int64_t>(found);
    if (fields.find("check", found)) parsed->check = found.get_string().value();
    return parsed;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace troupe
