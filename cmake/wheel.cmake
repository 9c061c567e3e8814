# The wheel's two programs. They keep the build's search paths, by which auditwheel then finds their libraries.
function(troupe_add_to_wheel folder)
  foreach(program troupe troupe-script-worker)
    install(PROGRAMS ${folder}/${program} DESTINATION troupe/_bin COMPONENT wheel)
    install(CODE "execute_process(COMMAND \"${CMAKE_STRIP}\" \"\${CMAKE_INSTALL_PREFIX}/troupe/_bin/${program}\"
                                  COMMAND_ERROR_IS_FATAL ANY)" COMPONENT wheel)
  endforeach()
endfunction()

# pip builds from a bare clone, without ./dev.
function(troupe_fetch_libraries)
  execute_process(COMMAND ${CMAKE_SOURCE_DIR}/dev libraries OUTPUT_VARIABLE prefixes OUTPUT_STRIP_TRAILING_WHITESPACE
                  COMMAND_ERROR_IS_FATAL ANY)
  string(REPLACE ":" ";" prefixes ${prefixes})
  list(POP_FRONT prefixes compiler)
  set(CMAKE_CXX_COMPILER ${compiler} CACHE FILEPATH "")
  set(CMAKE_PREFIX_PATH ${prefixes} ${CMAKE_PREFIX_PATH} PARENT_SCOPE)
endfunction()
