cmake_minimum_required(VERSION 3.25)
project(troupe VERSION 0.1.0 LANGUAGES CXX)

option(TROUPE_WITH_TORCH "Build the worker and everything else that needs LibTorch" ON)
option(TROUPE_WERROR "Treat warnings in troupe's own source as errors" OFF)
include(CTest)

include(cmake/settings.cmake)
include(cmake/dependencies.cmake)

# Dependencies point one way: cli -> actors -> runtime -> messages.
add_subdirectory(messages)
add_subdirectory(runtime)
add_subdirectory(actors)
add_subdirectory(cli)
if(TROUPE_WITH_TORCH)
  include(cmake/install.cmake)
endif()
if(BUILD_TESTING)
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
