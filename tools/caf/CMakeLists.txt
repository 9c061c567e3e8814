# Builds CAF's two libraries from its source in CAF_SOURCE. Debian's own binaries need too new a glibc for the wheel.
cmake_minimum_required(VERSION 3.25)
project(caf_for_troupe C CXX)

set(CMAKE_POLICY_VERSION_MINIMUM 3.5)
set(CMAKE_BUILD_TYPE Release)
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG -w")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CAF_BUILD_STATIC_ONLY ON)
foreach(part COMPILER_CHECK EXAMPLES OPENCL OPENSSL PYTHON SUMMARY TOOLS UNIT_TESTS)
  set(CAF_NO_${part} ON)
endforeach()

# All of a library's files as one take a tenth of the time.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
add_subdirectory(${CAF_SOURCE} caf)
# The names in two of these clash with others'. actors/worker_link.cpp takes the place of get_root_uuid.
set_source_files_properties(${CAF_SOURCE}/libcaf_core/src/detail/get_root_uuid.cpp
                            ${CAF_SOURCE}/libcaf_core/src/detail/ripemd_160.cpp
                            ${CAF_SOURCE}/libcaf_io/src/io/network/native_socket.cpp
                            TARGET_DIRECTORY libcaf_core_static libcaf_io_static PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
