# CAF 0.17 has no CMake config. Set CAF_ROOT or CMAKE_PREFIX_PATH if it is not in a standard place.
find_path(CAF_INCLUDE_DIR caf/all.hpp)
find_library(CAF_CORE_LIBRARY NAMES caf_core_static caf_core NAMES_PER_DIR)
find_library(CAF_IO_LIBRARY NAMES caf_io_static caf_io NAMES_PER_DIR)

if(CAF_INCLUDE_DIR)
  file(STRINGS ${CAF_INCLUDE_DIR}/caf/config.hpp caf_version_line REGEX "^#define CAF_VERSION [0-9]+")
  string(REGEX MATCH "[0-9]+" caf_version_number "${caf_version_line}")
  math(EXPR caf_major "0${caf_version_number} / 10000")
  math(EXPR caf_minor "0${caf_version_number} / 100 % 100")
  math(EXPR caf_patch "0${caf_version_number} % 100")
  set(CAF_VERSION ${caf_major}.${caf_minor}.${caf_patch})
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(
  CAF REQUIRED_VARS CAF_CORE_LIBRARY CAF_IO_LIBRARY CAF_INCLUDE_DIR VERSION_VAR CAF_VERSION HANDLE_VERSION_RANGE)

if(CAF_FOUND AND NOT TARGET CAF::io)
  add_library(CAF::io INTERFACE IMPORTED)
  target_include_directories(CAF::io INTERFACE ${CAF_INCLUDE_DIR})
  target_link_libraries(CAF::io INTERFACE ${CAF_IO_LIBRARY} ${CAF_CORE_LIBRARY} ${CMAKE_DL_LIBS})
endif()
