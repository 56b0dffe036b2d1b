# cudaaot_add_library(<target> [STATIC | SHARED] MANIFEST <path> [TARGETS <sm>...] [DEPENDS <file or target>...])

if(CMAKE_VERSION VERSION_LESS 3.20)
  set(cudaaot_FOUND FALSE)
  set(cudaaot_NOT_FOUND_MESSAGE "cudaaot needs CMake 3.20 or later")
  return()
endif()
cmake_policy(VERSION 3.20...3.31)

# The Python that this cudaaot is installed for. Where it does not follow from this folder's path,
# `cudaaot --cmake-dir` names another folder, whose file sets it and includes this one.
if(NOT _cudaaot_python AND CMAKE_CURRENT_LIST_DIR MATCHES "^(.*)/lib[^/]*/(python[^/]+)/[^/]+/cudaaot/cmake/?$")
  set(_cudaaot_python "${CMAKE_MATCH_1}/bin/${CMAKE_MATCH_2}")
endif()
set_property(GLOBAL PROPERTY _cudaaot_command "${_cudaaot_python}" "${CMAKE_CURRENT_LIST_DIR}/run.py")
if(NOT EXISTS "${_cudaaot_python}")
  set(cudaaot_FOUND FALSE)
  set(cudaaot_NOT_FOUND_MESSAGE "cudaaot's Python is not known; set cudaaot_DIR to what `cudaaot --cmake-dir` prints")
endif()
unset(_cudaaot_python)

# A rule that touches `package`.changed if a file of the depfile has changed. It stands in for DEPFILE under Makefiles,
# where CMake 3 forgets no file that was once listed, and fails in a folder with a space in its name.
function(_cudaaot_watch_with_make package)
  file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/${package}.mk"
    "check: ${package} ${package}.changed\n"
    "${package} ${package}.changed: ; @touch ${package}.changed\n"
    "-include ${package}.d\n"
  )
  add_custom_command(OUTPUT "${package}.always" COMMAND "${CMAKE_COMMAND}" -E true COMMENT "")
  set_source_files_properties("${CMAKE_CURRENT_BINARY_DIR}/${package}.always" PROPERTIES SYMBOLIC TRUE)
  add_custom_command(
    OUTPUT "${package}.changed"
    COMMAND "$(MAKE)" --silent --no-builtin-rules --no-print-directory -f "${package}.mk"
    DEPENDS "${CMAKE_CURRENT_BINARY_DIR}/${package}.always"
    COMMENT ""
    VERBATIM
  )
endfunction()

function(cudaaot_add_library target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "MANIFEST" "TARGETS;DEPENDS")
  if(NOT DEFINED arg_MANIFEST OR NOT "${arg_UNPARSED_ARGUMENTS}" MATCHES "^(STATIC|SHARED|)$")
    message(FATAL_ERROR "write cudaaot_add_library(${target} [STATIC | SHARED] MANIFEST <path> [TARGETS <sm>...] "
                        "[DEPENDS <file or target>...])")
  endif()
  get_property(cudaaot GLOBAL PROPERTY _cudaaot_command)

  # The package's name is that of its header, which the build tool must know before it runs.
  cmake_path(ABSOLUTE_PATH arg_MANIFEST BASE_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
  execute_process(
    COMMAND ${cudaaot} describe "${arg_MANIFEST}"
    OUTPUT_VARIABLE described ERROR_VARIABLE error RESULT_VARIABLE status ENCODING UTF-8
  )
  if(NOT status EQUAL 0 OR NOT described MATCHES "^([^\n]+)\n([^\n]+)\n$")
    message(FATAL_ERROR "cudaaot cannot read the manifest of ${target}:\n ${error}")
  endif()
  set(name "${CMAKE_MATCH_1}")
  set(manifest "${CMAKE_MATCH_2}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${manifest}")

  set(home "${CMAKE_CURRENT_BINARY_DIR}/cudaaot/${target}")
  set(package "cudaaot/${target}/${name}.cudaaot")  # relative, and so with no space in it
  set(sources "${home}/${name}/${name}.c" "${home}/${name}/${name}.h")
  file(MAKE_DIRECTORY "${home}/${name}")
  list(TRANSFORM arg_TARGETS PREPEND "--target=")
  if(CMAKE_GENERATOR MATCHES "Makefiles")
    _cudaaot_watch_with_make("${package}")
    set(watched "${CMAKE_CURRENT_BINARY_DIR}/${package}.changed")
  else()
    set(watched DEPFILE "${CMAKE_CURRENT_BINARY_DIR}/${package}.d")
  endif()

  # Any new file beside the sources runs this, so what is compiled is replaced only if it differs.
  add_custom_command(
    OUTPUT "${package}"
    BYPRODUCTS ${sources}
    COMMAND ${cudaaot} build "${manifest}" -o "${package}" --depfile "${package}.d" ${arg_TARGETS}
    COMMAND ${cudaaot} export "${package}" --format c -o "${home}/.export" ${arg_TARGETS}
    COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${home}/.export/${name}.c" "${home}/.export/${name}.h" "${home}/${name}"
    DEPENDS "${manifest}" ${cudaaot} ${arg_DEPENDS} ${watched}
    COMMENT "Building the kernels of ${target}"
    VERBATIM
  )

  add_library(${target} ${arg_UNPARSED_ARGUMENTS} "${CMAKE_CURRENT_BINARY_DIR}/${package}" ${sources})
  if(NOT CMAKE_C_COMPILER_LOADED)
    set_source_files_properties("${home}/${name}/${name}.c" PROPERTIES LANGUAGE CXX)
  endif()
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  get_target_property(type ${target} TYPE)
  if(type STREQUAL "SHARED_LIBRARY")  # the header marks nothing for export
    set_target_properties(${target} PROPERTIES C_VISIBILITY_PRESET default CXX_VISIBILITY_PRESET default)
  endif()
  find_package(Threads REQUIRED)
  target_link_libraries(${target} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${home}/${name}>")
endfunction()
