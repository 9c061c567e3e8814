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
                                  PRIVATE simdjson::simdjson tomlplusplus::tomlplusplus ZLIB::ZLIB ${XXHASH_LIBRARY}
                                          $<$<BOOL:${ICONV_LIBRARY}>:${ICONV_LIBRARY}>)

troupe_wing(troupe_platform platform/*/*.cpp)
target_link_libraries(troupe_platform PUBLIC troupe_core PRIVATE ftxui::screen OpenSSL::SSL ${CMAKE_DL_LIBS})

troupe_wing(troupe_coordinator coordinator/*/*.cpp)
target_link_libraries(troupe_coordinator PUBLIC troupe_platform PRIVATE OpenSSL::Crypto)

troupe_wing(troupe_worker worker/loops/*.cpp worker/script/*.cpp)
target_link_libraries(troupe_worker PUBLIC troupe_platform)

# The part of the LibTorch engine that needs no LibTorch. The wheel has no use for it, nor for ICU.
if(TROUPE_WITH_TORCH OR BUILD_TESTING)
  find_package(ICU REQUIRED COMPONENTS i18n uc)
  troupe_wing(troupe_data worker/data/*.cpp worker/libtorch/rules/*.cpp)
  target_link_libraries(troupe_data PUBLIC troupe_worker PRIVATE ICU::i18n ICU::uc ZLIB::ZLIB)
endif()

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lib/troupe/python)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/troupe ${PROJECT_BINARY_DIR}/lib/troupe/python/troupe SYMBOLIC)

troupe_wing(troupe_views views/*/*.cpp)
target_link_libraries(troupe_views PUBLIC troupe_coordinator PRIVATE ftxui::dom OpenSSL::Crypto yaml-cpp::yaml-cpp)
target_include_directories(troupe_views SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})

# The dashboard's files, as one table from route to text.
file(GLOB files CONFIGURE_DEPENDS views/dashboard/page/*)
set(uplot ${PROJECT_SOURCE_DIR}/third_party/uplot)
set(rows "")
list(FILTER files EXCLUDE REGEX "\\.(ts|json)$")
foreach(file ${files} ${uplot}/uPlot.iife.min.js ${uplot}/uPlot.min.css ${PROJECT_SOURCE_DIR}/third_party/preact/preact.js)
  cmake_path(GET file FILENAME name)
  string(REGEX REPLACE "^uPlot.*\\." "uplot." name ${name})
  file(READ ${file} text)
  string(APPEND rows "{\"/${name}\", R\"embedded(${text})embedded\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/embedded/embedded_page.hpp @ONLY CONTENT
     "#pragma once\n#include <string_view>\n#include <utility>\nnamespace troupe {
inline constexpr std::pair<std::string_view, std::string_view> embedded_page[] = {\n@rows@};\n}\n")
target_include_directories(troupe_views SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/embedded)
# Apart, so that an edit to the page compiles in a second, and one to the rest does not compile Asio.
set_source_files_properties(views/dashboard/page_files.cpp views/dashboard/dashboard_server.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

troupe_hot_loops(core/journal/journal.cpp core/storage/element_type.cpp worker/data/array.cpp worker/data/cell_text.cpp
                 worker/data/record_reader.cpp worker/data/table.cpp)

if(TROUPE_WITH_TORCH)
  add_subdirectory(worker/libtorch)
endif()
