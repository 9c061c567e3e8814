#include "messages/json.hpp"

namespace troupe {
namespace {

json with_finite_numbers(const json& value) {
  if (value.is_number_float()) return detail::number_to_json(value.get<double>());
  json copy = value;
  if (copy.is_structured())
    for (json& item : copy) item = with_finite_numbers(item);
  return copy;
}

template <class... Bodies>
void body_from_json(const json& object, std::variant<Bodies...>& body) {
  const auto& name = object.at("event").get_ref<const std::string&>();
  const auto read_if_named = [&]<class Body>(std::type_identity<Body>) {
    if (name == type_name<Body>()) body = json_as<Body>(object);
  };
  (read_if_named(std::type_identity<Bodies>{}), ...);
}

}  // namespace

json detail::number_to_json(double value) {
  if (std::isfinite(value)) return value;
  if (std::isnan(value)) return "nan";
  return value > 0 ? "inf" : "-inf";
}

double detail::number_from_json(const json& value) {
  if (!value.is_string()) return value.get<double>();
  if (value == "nan") return std::numeric_limits<double>::quiet_NaN();
  if (value == "inf") return std::numeric_limits<double>::infinity();
  if (value == "-inf") return -std::numeric_limits<double>::infinity();
  throw std::invalid_argument{to_text(value) + " is not a number"};
}

bool all_numbers_finite(const json& value) {
  if (value.is_structured()) return std::all_of(value.begin(), value.end(), all_numbers_finite);
  return !value.is_number_float() || std::isfinite(value.get<double>());
}

std::string to_text(const json& value, int indent) {
  if (!all_numbers_finite(value)) return to_text(with_finite_numbers(value), indent);
  return value.dump(indent, ' ', false, json::error_handler_t::replace);
}

json event_to_json(const event& fact) {
  json object = json::object();
  object.get_ref<json::object_t&>().reserve(12);
  object["seq"] = fact.seq;
  object["event"] = fact.name();
  object["time"] = fact.time;
  if (fact.trial) object["trial"] = *fact.trial;
  const auto add = [&](const std::string& name, const auto& field) { object[name] = as_json(field); };
  std::visit([&](const auto& body) { detail::for_each_field(body, add); }, fact.body);
  return object;
}

event event_from_json(const json& object) {
  event fact{.time = object.at("time").get<double>(), .seq = object.at("seq").get<std::int64_t>()};
  if (object.contains("trial")) fact.trial = object.at("trial").get<trial_id>();
  body_from_json(object, fact.body);
  return fact;
}

}  // namespace troupe
