list(APPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_LIST_DIR})

find_package(Threads REQUIRED)
find_package(CAF 0.17...<0.18 REQUIRED)
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(tomlplusplus REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(ftxui 6 REQUIRED)
find_package(simdjson REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(ZLIB REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)
# Only headers are used from these two, and neither always comes with a CMake config.
find_path(BOOST_INCLUDE_DIR boost/pfr/core_name.hpp REQUIRED DOC "Boost 1.87 or later")
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)
# conda's iconv.h hides the C library's, and belongs to this.
find_library(ICONV_LIBRARY iconv)
include_directories(SYSTEM ${BOOST_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})

# A conda environment's libraries need its libstdc++, which is newer than the compiler's.
cmake_path(GET XXHASH_LIBRARY PARENT_PATH dependency_lib_dir)
if(EXISTS ${dependency_lib_dir}/libstdc++.so)
  link_directories(${dependency_lib_dir})
endif()

if(TROUPE_WITH_TORCH)
  find_package(Torch 2.10 REQUIRED)
  # pip keeps it in a package beside PyTorch's.
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${TORCH_INSTALL_PREFIX}/../nvidia/nccl/include)
  find_package(Python COMPONENTS Interpreter Development.Embed)
  find_library(TORCH_PYTHON_LIBRARY torch_python HINTS ${TORCH_INSTALL_PREFIX}/lib)
endif()
