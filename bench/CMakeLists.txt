# The compiled parts of ./dev bench. `python -m bench` runs them and reads what they print.
add_custom_target(benchmarks)

function(troupe_benchmark name source)
  add_executable(bench-${name} EXCLUDE_FROM_ALL ${source})
  troupe_target(bench-${name})
  target_link_libraries(bench-${name} PRIVATE ${ARGN})
  add_dependencies(benchmarks bench-${name})
endfunction()

troupe_benchmark(table table.cpp troupe_data)
troupe_benchmark(transfer transfer.cpp troupe_coordinator)
troupe_benchmark(trials trials.cpp troupe_test_support)
if(TROUPE_WITH_TORCH)
  troupe_benchmark(bare peers/bare_loop.cpp troupe_engine torch)
endif()
