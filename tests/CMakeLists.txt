find_package(Catch2 3 REQUIRED)

# The simulated world, which the coordinator's benchmark uses too.
file(GLOB sources CONFIGURE_DEPENDS support/*.cpp)
add_library(troupe_test_support STATIC ${sources})
target_include_directories(troupe_test_support PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(troupe_test_support PUBLIC troupe_actors troupe_data)

file(GLOB sources CONFIGURE_DEPENDS actors/*.cpp runtime/*/*/*.cpp)
list(FILTER sources EXCLUDE REGEX /runtime/worker/libtorch/)
add_executable(troupe-tests ${sources})
target_link_libraries(troupe-tests PRIVATE troupe_test_support troupe_views Catch2::Catch2WithMain)
target_compile_definitions(troupe-tests PRIVATE TROUPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_precompile_headers(troupe-tests PRIVATE <boost/pfr/core_name.hpp> <catch2/catch_all.hpp> <filesystem>
                          <fmt/format.h> <nlohmann/json.hpp>)
add_test(NAME unit COMMAND troupe-tests ~[simulation]~[storage_faults])
add_test(NAME storage_faults COMMAND troupe-tests [storage_faults])
add_test(NAME simulation COMMAND troupe-tests [simulation])

add_executable(troupe-round-trip-test messages/round_trip_test.cpp)
target_link_libraries(troupe-round-trip-test PRIVATE troupe_test_support Catch2::Catch2)
target_compile_options(troupe-round-trip-test PRIVATE -O0)
add_test(NAME round_trip COMMAND troupe-round-trip-test)

set_tests_properties(unit simulation round_trip PROPERTIES LABELS quick)

if(TROUPE_WITH_TORCH)
  file(GLOB sources CONFIGURE_DEPENDS runtime/worker/libtorch/*.cpp)
  add_executable(troupe-engine-tests ${sources})
  target_include_directories(troupe-engine-tests PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(troupe-engine-tests PRIVATE troupe_engine troupe_task Catch2::Catch2WithMain)
  target_compile_options(troupe-engine-tests PRIVATE -O0)
  target_precompile_headers(troupe-engine-tests PRIVATE <ATen/ATen.h> <catch2/catch_all.hpp>)
  add_test(NAME engine COMMAND troupe-engine-tests)
endif()

# Found through LD_LIBRARY_PATH by the tests that count GPUs.
add_library(fake-driver MODULE fake_driver.cpp)
set_target_properties(fake-driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1
                                             LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fake_driver)

# The real binaries, driven by pytest. Without a Python that has what they import, they are reported as skipped.
find_package(Python COMPONENTS Interpreter)
execute_process(COMMAND ${Python_EXECUTABLE} -c "import pytest, safetensors, torch, xdist"
                RESULT_VARIABLE python_problem OUTPUT_QUIET ERROR_QUIET)
find_path(FASHION_MNIST_DIR t10k-images-idx3-ubyte.gz HINTS ENV FASHION_MNIST PATH_SUFFIXES ../share/datasets/fashion-mnist)
find_file(CMUDICT_FILE cmudict-en-us.dict PATH_SUFFIXES ../share/pocketsphinx/model/en-us)
list(JOIN CMAKE_PREFIX_PATH ":" prefixes)
set(environment TROUPE_BUILD=set:${PROJECT_BINARY_DIR} CMAKE_PREFIX_PATH=path_list_append:${prefixes}:$ENV{CMAKE_PREFIX_PATH})
if(FASHION_MNIST_DIR)
  list(APPEND environment FASHION_MNIST=set:${FASHION_MNIST_DIR})
endif()
if(CMUDICT_FILE)
  list(APPEND environment CMUDICT=set:${CMUDICT_FILE})
endif()

# Each test's time is recorded in times/NAME.xml.
function(add_pytest name)
  if(python_problem)
    add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "no Python here has pytest, xdist, safetensors and torch: 1 skipped")
  else()
    add_test(NAME ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
             COMMAND ${Python_EXECUTABLE} -B -m pytest -q --junitxml=${PROJECT_BINARY_DIR}/times/${name}.xml ${ARGN})
  endif()
  # A suite in which nothing could run is skipped, not passed.
  set_tests_properties(${name} PROPERTIES ENVIRONMENT_MODIFICATION "${environment}" TIMEOUT 3600
                                          SKIP_REGULAR_EXPRESSION "(\n|: )[0-9]+ skipped(, [0-9]+ deselected)?( in [^\n]*)?\n*$")
endfunction()

add_pytest(package python/tests tests/tools)
add_pytest(end_to_end.quick -m quick)
set_tests_properties(package end_to_end.quick PROPERTIES LABELS quick)
if(NOT TROUPE_WITH_TORCH)
  return()
endif()

include(ProcessorCount)
ProcessorCount(cores)
# One more than the cores, since some tests mostly wait.
math(EXPR runners "${cores} + 1")
add_pytest(end_to_end -m "not (quick or alone or cuda or soak)" --numprocesses=${runners} --dist=loadfile)
add_pytest(end_to_end.alone -m alone)
add_pytest(end_to_end.cuda -m cuda)
set_tests_properties(end_to_end PROPERTIES PROCESSORS ${cores})
set_tests_properties(end_to_end.alone PROPERTIES RUN_SERIAL ON)
set_tests_properties(end_to_end.cuda PROPERTIES LABELS cuda)
