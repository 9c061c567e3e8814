file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(troupe_actors STATIC ${sources})
troupe_target(troupe_actors)
target_link_libraries(troupe_actors PUBLIC troupe_interfaces troupe_coordinator troupe_worker)
target_precompile_headers(troupe_actors PRIVATE <boost/pfr/core_name.hpp> <caf/all.hpp> <filesystem> <fmt/format.h>
                          <nlohmann/json.hpp> <variant>)
