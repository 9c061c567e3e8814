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
target_link_libraries(troupe_engine PUBLIC troupe_data PRIVATE troupe_task ${CMAKE_DL_LIBS})
target_compile_definitions(troupe_engine PRIVATE TROUPE_VERSION="${PROJECT_VERSION}")
target_precompile_headers(troupe_engine PRIVATE <ATen/ATen.h> <boost/pfr/core_name.hpp> <filesystem> <fmt/format.h>
                          <nlohmann/json.hpp>)

target_compile_options(troupe_engine PRIVATE -idirafter${CMAKE_CURRENT_SOURCE_DIR}/engine/gloo_stand_ins)

# pip's PyTorch ships fmt's headers, which would hide those of the library that troupe links.
get_target_property(fmt_include_dir fmt::fmt INTERFACE_INCLUDE_DIRECTORIES)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/linked_fmt)
file(CREATE_LINK ${fmt_include_dir}/fmt ${PROJECT_BINARY_DIR}/linked_fmt/fmt SYMBOLIC)
target_include_directories(troupe_engine SYSTEM BEFORE PUBLIC ${PROJECT_BINARY_DIR}/linked_fmt)

if(TARGET torch_cuda)
  target_link_libraries(troupe_engine PRIVATE torch::cudart)
  target_compile_definitions(troupe_engine PRIVATE TROUPE_WITH_CUDA)
  get_target_property(torch_cuda_macros torch_cuda INTERFACE_COMPILE_DEFINITIONS)
  if(USE_C10D_NCCL IN_LIST torch_cuda_macros AND NCCL_INCLUDE_DIR)
    target_include_directories(troupe_engine SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
    target_compile_definitions(troupe_engine PRIVATE TROUPE_WITH_NCCL)
  else()
    message(WARNING "LibTorch has no NCCL, or nccl.h was not found, so replicas cannot train on GPUs")
  endif()
endif()

if(Python_Development.Embed_FOUND AND TORCH_PYTHON_LIBRARY)
  add_library(troupe-python MODULE tasks/python/bridge.cpp)
  troupe_target(troupe-python)
  target_link_libraries(troupe-python PRIVATE troupe_task nlohmann_json::nlohmann_json Python::Python ${TORCH_PYTHON_LIBRARY} ${CMAKE_DL_LIBS})
  set_target_properties(troupe-python PROPERTIES CXX_VISIBILITY_PRESET hidden)
else()
  message(WARNING "Python or libtorch_python was not found, so Python tasks are left out")
endif()
