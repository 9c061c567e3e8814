add_executable(troupe check.cpp compare.cpp coordinator.cpp dashboard.cpp detaching.cpp init.cpp keys.cpp
                      list.cpp main.cpp node.cpp outlets.cpp pull.cpp queue.cpp replay.cpp run.cpp slurm_job.cpp
                      stacks.cpp status.cpp stop.cpp submit_kubernetes.cpp submit_slurm.cpp verify.cpp)
troupe_target(troupe)
target_compile_definitions(troupe PRIVATE TROUPE_VERSION="${PROJECT_VERSION}")
troupe_embed(troupe starter_script starter/train.py)
troupe_embed(troupe starter_script_config starter/script.toml)
troupe_embed(troupe starter_config starter/config.toml)
troupe_embed(troupe starter_model starter/model.py)
target_link_libraries(troupe PRIVATE troupe_actors troupe_views CLI11::CLI11)

# All of a worker program but its engine. It links no LibTorch.
add_library(troupe_serve STATIC serve.cpp)
troupe_target(troupe_serve)
target_link_libraries(troupe_serve PUBLIC troupe_actors CLI11::CLI11)

add_executable(troupe-script-worker script_worker_main.cpp)
troupe_target(troupe-script-worker)
target_link_libraries(troupe-script-worker PRIVATE troupe_serve)

if(TROUPE_WITH_TORCH)
  add_executable(troupe-worker worker_main.cpp)
  troupe_target(troupe-worker)
  target_compile_definitions(troupe-worker PRIVATE TROUPE_VERSION="${PROJECT_VERSION}")
  target_link_libraries(troupe-worker PRIVATE troupe_serve troupe_engine)
endif()
