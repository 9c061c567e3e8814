# One library for each wing. `./dev lint` checks that includes point the way that these links do.
set(common_headers <boost/pfr/core_name.hpp> <chrono> <deque> <filesystem> <fmt/format.h> <functional>
                   <nlohmann/json.hpp> <set> <thread> <variant>)

function(troupe_wing name)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_library(${name} STATIC ${sources})
  troupe_target(${name})
  target_precompile_headers(${name} PRIVATE ${common_headers})
endfunction()

troupe_wing(troupe_core core/*/*.cpp)
target_link_libraries(troupe_core PUBLIC troupe_messages fmt::fmt Threads::Threads
                                  PRIVATE ICU::i18n ICU::uc tomlplusplus::tomlplusplus ZLIB::ZLIB ${XXHASH_LIBRARY})

troupe_wing(troupe_platform platform/*/*.cpp)
target_link_libraries(troupe_platform PUBLIC troupe_core PRIVATE ftxui::screen OpenSSL::SSL)

troupe_wing(troupe_coordinator coordinator/*/*.cpp)
target_link_libraries(troupe_coordinator PUBLIC troupe_platform)

troupe_wing(troupe_worker worker/data/*.cpp worker/libtorch/rules/*.cpp worker/loops/*.cpp)
target_link_libraries(troupe_worker PUBLIC troupe_platform)

file(GLOB sources CONFIGURE_DEPENDS worker/script/*.cpp)
add_library(troupe_script STATIC ${sources})
troupe_target(troupe_script)
target_link_libraries(troupe_script PUBLIC troupe_worker)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lib/troupe/python)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/troupe ${PROJECT_BINARY_DIR}/lib/troupe/python/troupe SYMBOLIC)

troupe_wing(troupe_views views/*/*.cpp)
target_link_libraries(troupe_views PUBLIC troupe_coordinator PRIVATE ftxui::dom)
target_include_directories(troupe_views SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
troupe_embed(troupe_views page_html views/dashboard/page/index.html)
troupe_embed(troupe_views page_script views/dashboard/page/page.js)
troupe_embed(troupe_views page_style views/dashboard/page/page.css)
troupe_embed(troupe_views uplot_script ../third_party/uplot/uPlot.iife.min.js)
troupe_embed(troupe_views uplot_style ../third_party/uplot/uPlot.min.css)

troupe_hot_loops(core/storage/element_type.cpp worker/data/array.cpp worker/data/cell_text.cpp
                 worker/data/record_reader.cpp worker/data/table.cpp)

if(TROUPE_WITH_TORCH)
  add_subdirectory(worker/libtorch)
endif()
