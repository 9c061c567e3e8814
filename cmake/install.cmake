# An installation is relocatable: it finds its libraries in its own prefix, which may be a conda environment.
include(CMakePackageConfigHelpers)

set(programs troupe troupe-script-worker)
if(TROUPE_WITH_TORCH)
  list(APPEND programs troupe-worker)
endif()
set_target_properties(${programs} PROPERTIES INSTALL_RPATH "$ORIGIN/../lib/troupe;$ORIGIN/../lib"
                                             INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS ${programs} RUNTIME DESTINATION bin)
install(DIRECTORY python/troupe DESTINATION lib/troupe/python PATTERN __pycache__ EXCLUDE)
if(TARGET troupe-python)
  set_target_properties(troupe-python PROPERTIES INSTALL_RPATH "$ORIGIN/.." INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS troupe-python LIBRARY DESTINATION lib/troupe)
endif()

# CAF is not on conda-forge, so it comes along.
foreach(library ${CAF_CORE_LIBRARY} ${CAF_IO_LIBRARY})
  file(REAL_PATH ${library} real_library)
  install(FILES ${real_library} DESTINATION lib/troupe)
endforeach()
install(DIRECTORY third_party/licences DESTINATION share/troupe)
install(FILES third_party/uplot/LICENSE DESTINATION share/troupe/licences RENAME uPlot.txt)
file(READ tools/envs/runtime.txt packages)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS tools/envs/runtime.txt)
if(TARGET torch_cuda)
  file(STRINGS tools/envs/cuda.txt cuda_pytorch REGEX ^pytorch=)
  string(REGEX REPLACE "pytorch=[^\n]*" ${cuda_pytorch} packages "${packages}")
endif()
file(WRITE ${PROJECT_BINARY_DIR}/runtime.txt "${packages}")
install(FILES ${PROJECT_BINARY_DIR}/runtime.txt DESTINATION share/troupe)

if(TROUPE_WITH_TORCH)
  install(TARGETS troupe_task EXPORT troupe-targets)
  install(DIRECTORY runtime/worker/libtorch/tasks/include/ DESTINATION include)
  install(EXPORT troupe-targets NAMESPACE troupe:: DESTINATION lib/cmake/troupe)
  set(package_dir ${PROJECT_BINARY_DIR}/lib/cmake/troupe)
  write_basic_package_version_file(${package_dir}/troupe-config-version.cmake COMPATIBILITY AnyNewerVersion)
  install(FILES cmake/troupe-config.cmake ${package_dir}/troupe-config-version.cmake DESTINATION lib/cmake/troupe)

  # A plugin can be built against the build folder too.
  export(EXPORT troupe-targets NAMESPACE troupe:: FILE ${package_dir}/troupe-targets.cmake)
  configure_file(cmake/troupe-config.cmake ${package_dir}/troupe-config.cmake COPYONLY)
endif()

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME troupe-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_INCLUDE_TOPLEVEL_DIRECTORY OFF)
include(CPack)
