# The wheel's two programs. They keep the build's search paths, by which auditwheel then finds their libraries.
function(troupe_add_to_wheel folder)
  install(PROGRAMS ${folder}/troupe ${folder}/troupe-script-worker DESTINATION troupe/_bin COMPONENT wheel)
endfunction()

# pip builds from a bare clone, without ./dev.
function(troupe_fetch_libraries)
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/dev libraries OUTPUT_VARIABLE prefixes OUTPUT_STRIP_TRAILING_WHITESPACE
                  COMMAND_ERROR_IS_FATAL ANY)
  string(REPLACE ":" ";" prefixes ${prefixes})
  set(CMAKE_PREFIX_PATH ${prefixes} ${CMAKE_PREFIX_PATH} PARENT_SCOPE)
endfunction()
