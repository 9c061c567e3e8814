// Sends one of every message to a second process and back, over the link that workers use.
#include <caf/all.hpp>
#include <catch2/catch_session.hpp>
#include <catch2/catch_test_macros.hpp>

#include <future>

#include "actors/worker_link.hpp"
#include "messages/event_parser.hpp"
#include "messages/json.hpp"
#include "runtime/platform/process/process_table.hpp"

namespace troupe::testing {
namespace {

using namespace std::chrono_literals;
using limits = std::numeric_limits<double>;

constexpr std::array awkward_numbers{limits::quiet_NaN(), limits::infinity(), -limits::infinity(), limits::denorm_min(),
                                     0.1};

template <class... Bodies>
std::vector<event> one_of_each(const std::variant<events::unknown, Bodies...>& /*any*/) {
  return {event{Bodies{}, 1, 1.5, 2}...};
}

/// Gives every field a value other than its default, and every float the value `number`.
template <class T>
void fill(T& value, double number) {
  if constexpr (std::is_same_v<T, std::vector<event>>) {
    value = one_of_each(event_body{});
    for (event& fact : value) std::visit([&](auto& body) { fill(body, number); }, fact.body);
  } else if constexpr (std::is_same_v<T, json_text>) {
    value.text = R"({"a":[1]})";
  } else if constexpr (std::is_same_v<T, job_id>) {
    value = {job_role::evaler, "test"};
  } else if constexpr (std::is_same_v<T, std::string>) {
    value = std::string{"é\n\0\"", 5};
  } else if constexpr (std::is_floating_point_v<T>) {
    value = number;
  } else if constexpr (std::is_enum_v<T>) {
    value = static_cast<T>(names_of(T{}).size() - 1);
  } else if constexpr (std::is_integral_v<T>) {
    value = std::numeric_limits<T>::max();
  } else if constexpr (detail::is_a<T, std::optional>) {
    fill(value.emplace(), number);
  } else if constexpr (detail::is_a<T, std::vector>) {
    fill(value.emplace_back(), number);
  } else if constexpr (detail::is_a<T, std::map>) {
    typename T::key_type key{};
    fill(key, number);
    fill(value[key], number);
  } else {
    detail::for_each_field(value, [&](const std::string&, auto& field) { fill(field, number); });
  }
}

[[noreturn]] void serve_echoes() {
  linked_system_config config;
  caf::actor_system system{config};
  const auto echo = system.spawn([](caf::event_based_actor* self) -> caf::behavior {
    self->set_default_handler(caf::reflect);
    return {[](const caf::unit_t&) {}};
  });
  caf::anon_send(connect_to_pool(system, descriptor{channel_descriptor}), worker_connected{},
                 caf::actor_cast<worker_actor>(echo));
  system.await_all_actors_done();
  std::_Exit(0);
}

template <class Message>
void check_round_trip(const caf::scoped_actor& self, const caf::actor& echo) {
  for (const double number : awkward_numbers) {
    Message sent;
    fill(sent, number);
    INFO(describe(sent));
    self->request(echo, 30s, sent)
        .receive([&](const Message& back) { CHECK(encode(back) == encode(sent)); },
                 [&](const caf::error& problem) { FAIL(self->system().render(problem)); });
  }
}

template <class... Messages>
void check_all(const caf::scoped_actor& self, const caf::actor& echo, type_list<Messages...> /*all*/) {
  (check_round_trip<Messages>(self, echo), ...);
}

TEST_CASE("every message survives a round trip between processes, NaN and infinities included") {
  linked_system_config config;
  caf::actor_system system{config};
  system.await_actors_before_shutdown(false);
  process_table processes{[](int) { std::_Exit(1); }};
  const caf::scoped_actor self{system};
  auto [ours, theirs] = socket_pair();
  offer_pool(system, caf::actor_cast<worker_pool_actor>(self->address()), std::move(ours));
  processes.start(
      {.command = {std::filesystem::read_symlink("/proc/self/exe"), "--echo"}, .channel = std::move(theirs)},
      [](const process_end&) {});
  caf::actor echo;
  self->receive(
      [&](const worker_connected&, const worker_actor& worker) { echo = caf::actor_cast<caf::actor>(worker); },
      caf::after(60s) >> [] {});
  REQUIRE(echo);
  check_all(self, echo, message_types{});

  // The comparison above is of encodings, so the numbers themselves are looked at once.
  const eval_done awkward{
      .metrics = {{"nan", limits::quiet_NaN()}, {"low", -limits::infinity()}, {"tiny", limits::denorm_min()}}};
  self->request(echo, 30s, awkward)
      .receive(
          [](const eval_done& back) {
            CHECK(std::isnan(back.metrics.at("nan")));
            CHECK(back.metrics.at("low") == -limits::infinity());
            CHECK(back.metrics.at("tiny") == limits::denorm_min());
          },
          [](const caf::error&) { FAIL("no reply"); });
}

TEST_CASE("CAF names each actor system at random, so that workers in cloned containers differ") {
  const auto host_of_a_new_system = [] {
    linked_system_config config;
    const caf::actor_system system{config};
    auto host = dynamic_cast<const caf::node_id::default_data&>(*system.node()).host_id();
    host.back() = 0;  // CAF itself counts a process's systems here.
    return host;
  };
  const auto first = host_of_a_new_system();
  CHECK(host_of_a_new_system() != first);
}

std::optional<event> parsed_event(std::string_view text) {
  event_parser::line line;
  return event_parser{}.parse(text, line) ? std::optional{line.fact} : std::nullopt;
}

void check_both_readers(const event& fact) {
  const std::string line = to_text(event_to_json(fact));
  INFO(line);
  CHECK(to_text(event_to_json(parsed_event(line).value())) == line);
  CHECK(to_text(event_to_json(event_from_json(json::parse(line)))) == line);
}

TEST_CASE("the journal's reader and the messages' reader both give back every event") {
  std::vector<event> facts = one_of_each(event_body{});
  std::ranges::for_each(facts, check_both_readers);
  for (const double number : awkward_numbers) {
    fill(facts, number);
    std::ranges::for_each(facts, check_both_readers);
  }
}

TEST_CASE("both readers keep the text of a JSON value, which is compared and shown as text") {
  const json_text value{to_text(json::parse(R"({"z":[1.0,1e-5,0.001,1e22,-0.0,-3,null,true],"a":"é\t\u0001/\\"})"))};
  const json written = event_to_json({events::config_settled{value}});
  CHECK(parsed_event(to_text(written)).value().as<events::config_settled>()->config.text == value.text);
  CHECK(event_from_json(written).as<events::config_settled>()->config.text == value.text);
}

TEST_CASE("both readers refuse a field of the wrong type, and a value that an enum lacks") {
  for (const char* fields : {R"("outcome":"vanished")", R"("outcome":1)", R"("step":"7")", R"("reason":null)",
                             R"("best":{"value":"huge"})"}) {
    const std::string line = std::string{R"({"seq":1,"event":"trial_ended","time":1,)"} + fields + "}";
    INFO(line);
    CHECK_FALSE(parsed_event(line));
    const json object = json::parse(line);
    CHECK_THROWS(event_from_json(object));
  }
}

}  // namespace
}  // namespace troupe::testing

int main(int count, char** arguments) {
  if (count == 2 && std::string_view{arguments[1]} == "--echo") troupe::testing::serve_echoes();
  return Catch::Session{}.run(count, arguments);
}
