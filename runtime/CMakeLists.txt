file(GLOB sources CONFIGURE_DEPENDS
     base/*.cpp cluster/*.cpp config/*.cpp control/*.cpp data/*.cpp jobs/*.cpp policy/*.cpp process/*.cpp storage/*.cpp)
add_library(troupe_runtime STATIC ${sources})
troupe_target(troupe_runtime)
target_link_libraries(troupe_runtime PUBLIC troupe_messages fmt::fmt Threads::Threads
                                     PRIVATE OpenSSL::SSL tomlplusplus::tomlplusplus ZLIB::ZLIB ${XXHASH_LIBRARY})
set(common_headers <boost/pfr/core_name.hpp> <chrono> <deque> <filesystem> <fmt/format.h> <functional>
                   <nlohmann/json.hpp> <set> <thread> <variant>)
target_precompile_headers(troupe_runtime PRIVATE ${common_headers})
troupe_hot_loops(data/array.cpp data/cell_text.cpp data/record_reader.cpp data/table.cpp storage/element_type.cpp)

file(GLOB sources CONFIGURE_DEPENDS dashboard/*.cpp report/*.cpp)
add_library(troupe_views STATIC ${sources})
troupe_target(troupe_views)
target_link_libraries(troupe_views PUBLIC troupe_runtime PRIVATE ftxui::dom)
target_precompile_headers(troupe_views PRIVATE ${common_headers})
troupe_embed(troupe_views page_html dashboard/page/index.html)
troupe_embed(troupe_views page_script dashboard/page/page.js)
troupe_embed(troupe_views page_style dashboard/page/page.css)
troupe_embed(troupe_views uplot_script ../third_party/uplot/uPlot.iife.min.js)
troupe_embed(troupe_views uplot_style ../third_party/uplot/uPlot.min.css)

if(NOT TROUPE_WITH_TORCH)
  return()
endif()

add_library(troupe_task INTERFACE)
add_library(troupe::task ALIAS troupe_task)
set_target_properties(troupe_task PROPERTIES EXPORT_NAME task)
target_include_directories(troupe_task INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/tasks/include>
                                                 $<INSTALL_INTERFACE:include>)
target_compile_features(troupe_task INTERFACE cxx_std_20)
target_link_libraries(troupe_task INTERFACE torch)

file(GLOB sources CONFIGURE_DEPENDS engine/*.cpp tasks/*.cpp)
add_library(troupe_engine STATIC ${sources})
troupe_target(troupe_engine)
target_link_libraries(troupe_engine PUBLIC troupe_runtime PRIVATE troupe_task ${CMAKE_DL_LIBS})
target_compile_definitions(troupe_engine PRIVATE TROUPE_VERSION="${PROJECT_VERSION}")
target_precompile_headers(troupe_engine PRIVATE <ATen/ATen.h> <boost/pfr/core_name.hpp> <filesystem> <fmt/format.h>
                          <nlohmann/json.hpp>)

target_compile_options(troupe_engine PRIVATE -idirafter${CMAKE_CURRENT_SOURCE_DIR}/engine/gloo_stand_ins)
if(TARGET torch_cuda AND NCCL_INCLUDE_DIR)
  target_include_directories(troupe_engine SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_compile_definitions(troupe_engine PRIVATE USE_C10D_NCCL)
endif()

if(Python_Development.Embed_FOUND AND TORCH_PYTHON_LIBRARY)
  add_library(troupe-python MODULE tasks/python/bridge.cpp)
  troupe_target(troupe-python)
  troupe_embed(troupe-python bridge_source tasks/python/bridge.py)
  target_link_libraries(troupe-python PRIVATE troupe_task Python::Python ${TORCH_PYTHON_LIBRARY} ${CMAKE_DL_LIBS})
  set_target_properties(troupe-python PROPERTIES CXX_VISIBILITY_PRESET hidden)
else()
  message(STATUS "Python or libtorch_python was not found, so Python tasks are left out")
endif()
