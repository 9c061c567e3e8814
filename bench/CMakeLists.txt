# The parts of ./dev bench that need troupe's insides. `python -m bench` runs them and reads what they print.
add_custom_target(benchmarks)
foreach(name coordinator table transfer)
  add_executable(bench-${name} EXCLUDE_FROM_ALL ${name}.cpp)
  troupe_target(bench-${name})
  target_link_libraries(bench-${name} PRIVATE troupe_runtime)
  add_dependencies(benchmarks bench-${name})
endforeach()
target_link_libraries(bench-coordinator PRIVATE troupe_test_support)
