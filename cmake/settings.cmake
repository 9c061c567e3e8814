set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()
# The time goes into LibTorch's kernels. Our own few hot loops ask for more, file by file.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")
set(TROUPE_HOT_LOOP_FLAGS "$<$<CONFIG:Release>:-O3>")
# Small files spend most of their time on the same headers and templates, so they are compiled in batches.
set(CMAKE_UNITY_BUILD ON CACHE BOOL "Compile several files as one")
# Users build what CI builds. In other batches, a file may miss a header that a neighbour had included.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0 CACHE STRING "How many files to compile as one; 0 for all of a target's")
set(CMAKE_DISABLE_PRECOMPILE_HEADERS ON CACHE BOOL "They pay only with several batches")

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/troupe)

# Designated initialisers that leave the other fields at their defaults are how messages are written here.
set(TROUPE_WARNINGS -Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${TROUPE_WERROR}>:-Werror>)

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # GCC 12 reports these, wrongly, from inside std::string and std::optional.
  list(APPEND TROUPE_WARNINGS -Wno-array-bounds -Wno-restrict -Wno-stringop-overflow -Wno-maybe-uninitialized)
endif()
# GCC takes a file in a batch for a header, where types of an unnamed namespace would be a mistake.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)

function(troupe_target name)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(${name} PRIVATE ${TROUPE_WARNINGS})
endfunction()

function(troupe_hot_loops)
  set_source_files_properties(${ARGN} PROPERTIES COMPILE_OPTIONS "${TROUPE_HOT_LOOP_FLAGS}" SKIP_PRECOMPILE_HEADERS ON)
endfunction()

# Makes a text file available to a target as `troupe::NAME`, in "NAME.hpp".
function(troupe_embed target name file)
  file(READ ${file} text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  set(folder ${PROJECT_BINARY_DIR}/embedded)
  file(CONFIGURE OUTPUT ${folder}/${name}.hpp @ONLY CONTENT
       "#pragma once\nnamespace troupe {\ninline constexpr char @name@[] = R\"embedded(@text@)embedded\";\n}\n")
  target_include_directories(${target} SYSTEM PRIVATE ${folder})
endfunction()
