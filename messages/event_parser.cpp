#include "messages/event_parser.hpp"

#include <simdjson.h>

#include "messages/json.hpp"

namespace troupe {
namespace {

using source_value = simdjson::ondemand::value;
using source_object = simdjson::ondemand::object;

// Reading goes through these few functions, so that simdjson's code is compiled once and not for every field.

[[gnu::noinline, gnu::flatten]] std::string_view text_of(source_value& source) { return source.get_string(); }

[[gnu::noinline, gnu::flatten]] std::int64_t whole_number_of(source_value& source) { return source.get_int64(); }

[[gnu::noinline, gnu::flatten]] double number_of(source_value& source) {
  if (double number = 0; source.get(number) == simdjson::SUCCESS) return number;
  const std::string_view word = text_of(source);
  if (word == "nan") return std::numeric_limits<double>::quiet_NaN();
  if (word == "inf") return std::numeric_limits<double>::infinity();
  if (word == "-inf") return -std::numeric_limits<double>::infinity();
  throw std::invalid_argument{"not a number"};
}

/// Takes one field of an object into `target`.
using field_reader = void (*)(std::string_view name, source_value& source, void* target);

/// The names of a struct's fields are never escaped, but a map's keys are the user's.
[[gnu::noinline, gnu::flatten]] void read_fields(source_object fields, bool unescape, field_reader read, void* target) {
  for (simdjson::simdjson_result<simdjson::ondemand::field> found : fields) {
    if (found.error() != simdjson::SUCCESS) throw simdjson::simdjson_error{found.error()};
    simdjson::ondemand::field& field = found.value_unsafe();  // A copy would take a tenth of the time.
    const std::string_view name = unescape ? field.unescaped_key().value() : field.escaped_key();
    read(name, field.value(), target);
  }
}

/// Inlined, since comparing with a name that is a constant takes a few instructions.
[[gnu::always_inline]] inline bool is_named(std::string_view name, std::string_view constant) {
  return name.size() == constant.size() && std::memcmp(name.data(), constant.data(), constant.size()) == 0;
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

template <class T>
void read_value(source_value& source, T& value);

template <class T, std::size_t Index>
[[gnu::always_inline]] inline bool read_if_named(std::string_view name, source_value& source, T& value) {
  constexpr std::string_view declared = boost::pfr::get_name<Index, T>();
  constexpr std::string_view stored = declared.substr(0, declared.size() - (declared.ends_with('_') ? 1 : 0));
  if (!is_named(name, stored)) return false;
  read_value(source, boost::pfr::get<Index>(value));
  return true;
}

template <class T>
void read_field(std::string_view name, source_value& source, void* target) {
  T& value = *static_cast<T*>(target);
  if constexpr (detail::is_a<T, std::map>) {
    read_value(source, value.try_emplace(value.end(), key_of<typename T::key_type>(name))->second);
  } else if constexpr (!std::is_empty_v<T>) {
    [&]<std::size_t... Index>(std::index_sequence<Index...>) {
      (read_if_named<T, Index>(name, source, value) || ...);
    }(std::make_index_sequence<boost::pfr::tuple_size_v<T>>{});
  }
}

/// Reads what `as_json` wrote. A field that `source` lacks keeps its default.
template <class T>
void read_value(source_value& source, T& value) {
  if constexpr (std::is_same_v<T, json_text>) {
    value.text = to_text(json::parse(source.raw_json().value()));
  } else if constexpr (std::is_same_v<T, std::string> || std::is_same_v<T, job_id>) {
    value = key_of<T>(text_of(source));
  } else if constexpr (std::is_same_v<T, bool>) {
    value = source.get_bool();
  } else if constexpr (std::is_enum_v<T>) {
    const auto names = names_of(T{});
    const auto found = std::ranges::find(names, text_of(source));
    if (found == names.end()) throw std::invalid_argument{"unknown value"};
    value = static_cast<T>(found - names.begin());
  } else if constexpr (std::is_floating_point_v<T>) {
    value = number_of(source);
  } else if constexpr (std::is_unsigned_v<T>) {
    value = static_cast<T>(source.get_uint64().value());
  } else if constexpr (std::is_integral_v<T>) {
    value = static_cast<T>(whole_number_of(source));
  } else if constexpr (detail::is_a<T, std::optional>) {
    source.is_null() ? value.reset() : read_value(source, value.emplace());
  } else if constexpr (detail::is_a<T, std::vector>) {
    for (source_value item : source.get_array()) read_value(item, value.emplace_back());
  } else {
    read_fields(source.get_object(), detail::is_a<T, std::map>, read_field<T>, &value);
  }
}

/// A line's own fields stand beside those of its event's body.
struct line_reader {
  event_parser::line& line;
  field_reader read_body_field = read_field<events::unknown>;
  void* body = &line.fact.body;
  bool has_seq = false;
  bool has_time = false;

  template <class... Bodies>
  void begin_body(std::string_view name, std::variant<Bodies...>& any) {
    const auto begin_if_named = [&]<class Body>(std::type_identity<Body>) {
      if (!is_named(name, type_name<Body>())) return false;
      body = &any.template emplace<Body>();
      read_body_field = read_field<Body>;
      return true;
    };
    (begin_if_named(std::type_identity<Bodies>{}) || ...);
  }

  static void read(std::string_view name, source_value& source, void* target) {
    line_reader& self = *static_cast<line_reader*>(target);
    if (is_named(name, "seq")) {
      read_value(source, self.line.fact.seq);
      self.has_seq = true;
    } else if (is_named(name, "time")) {
      self.line.fact.time = number_of(source);
      self.has_time = std::isfinite(self.line.fact.time);
    } else if (is_named(name, "trial")) {
      read_value(source, self.line.fact.trial.emplace());
    } else if (is_named(name, "synced")) {
      read_value(source, self.line.synced.emplace());
    } else if (is_named(name, "check")) {
      self.line.check = text_of(source);
    } else {
      self.read_body_field(name, source, self.body);
    }
  }
};

}  // namespace

struct event_parser::state {
  simdjson::ondemand::parser parser;
  std::vector<char> padded;  // simdjson reads past the end.
};

event_parser::event_parser() : state_{std::make_unique<state>()} {}

event_parser::~event_parser() = default;

bool event_parser::parse(std::string_view text, line& into) {
  std::vector<char>& padded = state_->padded;
  padded.resize(std::max(padded.size(), text.size() + simdjson::SIMDJSON_PADDING));
  text.copy(padded.data(), text.size());
  try {
    simdjson::ondemand::document document = state_->parser.iterate(padded.data(), text.size(), padded.size());
    source_object fields = document.get_object();
    line_reader reader{into};
    source_value name = fields.find_field("event");
    reader.begin_body(text_of(name), into.fact.body);
    fields.reset().value();
    read_fields(fields, false, line_reader::read, &reader);
    return reader.has_seq && reader.has_time && document.at_end();
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace troupe
