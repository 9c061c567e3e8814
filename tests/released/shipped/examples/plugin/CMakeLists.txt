cmake_minimum_required(VERSION 3.25)
project(residual LANGUAGES CXX)

find_package(troupe REQUIRED)
add_library(residual MODULE residual.cpp)
target_link_libraries(residual PRIVATE troupe::task)
