add_library(troupe_messages STATIC event_parser.cpp json.cpp wire.cpp)
troupe_target(troupe_messages)
target_link_libraries(troupe_messages PUBLIC nlohmann_json::nlohmann_json PRIVATE simdjson::simdjson)
troupe_hot_loops(event_parser.cpp)

# Apart from the rest, so that runtime/ cannot include CAF.
add_library(troupe_interfaces STATIC interfaces.cpp)
troupe_target(troupe_interfaces)
target_link_libraries(troupe_interfaces PUBLIC troupe_messages CAF::io Threads::Threads)
