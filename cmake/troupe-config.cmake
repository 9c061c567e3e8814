# find_package(troupe) gives the target troupe::task: the plugin header, and the LibTorch that troupe itself uses.
include(CMakeFindDependencyMacro)

# ./dev install links to this folder from its prefix.
file(REAL_PATH "${CMAKE_CURRENT_LIST_DIR}" troupe_package_dir)
cmake_path(SET troupe_prefix NORMALIZE "${troupe_package_dir}/../../..")
list(PREPEND CMAKE_PREFIX_PATH "${troupe_prefix}")
find_dependency(Torch)
list(POP_FRONT CMAKE_PREFIX_PATH)
include("${troupe_package_dir}/troupe-targets.cmake")
