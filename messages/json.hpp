// Turns any message or event into JSON and back, by the names of its fields.
#pragma once

#include <boost/pfr/core.hpp>
#include <boost/pfr/core_name.hpp>
#include <nlohmann/json.hpp>

#include <cmath>
#include <limits>
#include <stdexcept>

#include "messages/events.hpp"

namespace troupe {

using json = nlohmann::ordered_json;

/// One line of JSON. Bytes that are not UTF-8 become U+FFFD, and non-finite numbers "nan", "inf" and "-inf".
std::string to_text(const json& value, int indent = -1);

bool all_numbers_finite(const json& value);

json event_to_json(const event& fact);
/// Throws if it is no event.
event event_from_json(const json& object);

/// A field whose own fields are written beside those of the struct that holds it. It is never read back.
template <class T>
struct inlined {
  T fields;
};

namespace detail {

template <class T, template <class...> class Template>
inline constexpr bool is_a = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool is_a<Template<Arguments...>, Template> = true;

template <class T, class Visitor>
void for_each_field(T& value, Visitor visit) {
  if constexpr (!std::is_empty_v<T>) {
    boost::pfr::for_each_field_with_name(value, [&](std::string_view name, auto& field) {
      visit(std::string{name.ends_with('_') ? name.substr(0, name.size() - 1) : name}, field);
    });
  }
}

json number_to_json(double value);
double number_from_json(const json& value);

}  // namespace detail

template <class T>
json as_json(const T& value) {
  if constexpr (std::is_same_v<T, event>) {
    return event_to_json(value);
  } else if constexpr (std::is_same_v<T, json_text>) {
    return json::parse(value.text);
  } else if constexpr (std::is_same_v<T, job_id>) {
    return value.text();
  } else if constexpr (std::is_enum_v<T>) {
    return name_of(value);
  } else if constexpr (std::is_floating_point_v<T>) {
    return detail::number_to_json(value);
  } else if constexpr (detail::is_a<T, std::optional>) {
    return value ? as_json(*value) : json{};
  } else if constexpr (detail::is_a<T, std::vector>) {
    json items = json::array();
    for (const auto& item : value) items.push_back(as_json(item));
    return items;
  } else if constexpr (detail::is_a<T, std::map>) {
    json object = json::object();
    for (const auto& [key, item] : value) {
      if constexpr (std::is_integral_v<typename T::key_type>) {
        object[std::to_string(key)] = as_json(item);
      } else if constexpr (std::is_same_v<typename T::key_type, job_id>) {
        object[key.text()] = as_json(item);
      } else {
        object[key] = as_json(item);
      }
    }
    return object;
  } else if constexpr (std::is_aggregate_v<T>) {
    json object = json::object();
    detail::for_each_field(value, [&]<class Field>(const std::string& name, const Field& field) {
      if constexpr (detail::is_a<Field, inlined>) {
        object.update(as_json(field.fields));
      } else {
        object[name] = as_json(field);
      }
    });
    return object;
  } else {
    return value;
  }
}

/// A field that `source` lacks keeps its default.
template <class T>
T json_as(const json& source) {
  T value{};
  if constexpr (std::is_same_v<T, event>) {
    value = event_from_json(source);
  } else if constexpr (std::is_same_v<T, json_text>) {
    value.text = to_text(source);
  } else if constexpr (std::is_same_v<T, job_id>) {
    const std::optional<job_id> job = job_id::parse(source.get<std::string>());
    if (!job) throw std::invalid_argument{"unknown job " + to_text(source)};
    value = *job;
  } else if constexpr (std::is_enum_v<T>) {
    const auto names = names_of(T{});
    const auto found = std::ranges::find(names, source.get<std::string>());
    if (found == names.end()) throw std::invalid_argument{"unknown value " + to_text(source)};
    value = static_cast<T>(found - names.begin());
  } else if constexpr (std::is_floating_point_v<T>) {
    value = detail::number_from_json(source);
  } else if constexpr (detail::is_a<T, std::optional>) {
    if (!source.is_null()) value = json_as<typename T::value_type>(source);
  } else if constexpr (detail::is_a<T, std::vector>) {
    for (const json& item : source) value.push_back(json_as<typename T::value_type>(item));
  } else if constexpr (detail::is_a<T, std::map>) {
    for (const auto& [key, item] : source.get_ref<const json::object_t&>()) {
      if constexpr (std::is_integral_v<typename T::key_type>) {
        value[std::stoll(key)] = json_as<typename T::mapped_type>(item);
      } else if constexpr (std::is_same_v<typename T::key_type, job_id>) {
        value[json_as<job_id>(key)] = json_as<typename T::mapped_type>(item);
      } else {
        value[key] = json_as<typename T::mapped_type>(item);
      }
    }
  } else if constexpr (std::is_aggregate_v<T>) {
    detail::for_each_field(value, [&]<class Field>(const std::string& name, Field& field) {
      if (const auto found = source.find(name); found != source.end()) field = json_as<Field>(*found);
    });
  } else {
    source.get_to(value);
  }
  return value;
}

}  // namespace troupe
