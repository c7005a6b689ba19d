# The package is built if the given Python has nanobind and its own headers.
if(NOT Python_EXECUTABLE AND Python3_EXECUTABLE)
  set(Python_EXECUTABLE ${Python3_EXECUTABLE})
endif()
find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET)
endif()
if(NOT nanobind_FOUND)
  if(SKBUILD)
    message(FATAL_ERROR "Building the wheel needs Python's headers; on Debian, "
      "install python3-dev.")
  endif()
  return()
endif()

add_compile_options(-fexceptions -frtti)
nanobind_add_module(QntPython NB_SUPPRESS_WARNINGS NOMINSIZE
  Array.cpp Checkpoints.cpp Functions.cpp Gil.cpp Loss.cpp Module.cpp
  Panels.cpp)
target_link_libraries(QntPython PRIVATE QntDriver QntCheckpoint)
target_compile_definitions(QntPython PRIVATE QNT_VERSION="${PROJECT_VERSION}")
target_compile_options(QntPython PRIVATE -O1)
set(package ${PROJECT_BINARY_DIR}/python/qnt)
set_target_properties(QntPython PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})

# With build/python on its path, Python imports the package from the checkout.
file(MAKE_DIRECTORY ${package}/torch)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS
  RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/qnt qnt/*.py)
foreach(source ${sources})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/qnt/${source} ${package}/${source}
    SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/bin ${package}/bin SYMBOLIC)
add_dependencies(QntPython quant-opt)

if(NOT SKBUILD)
  return()
endif()

# A wheel holds MLIR and what that needs, but for the C and C++ libraries. The
# older kind of search path also serves the libraries' own needs.
foreach(target QntPython ${installed})
  set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH OFF
    INSTALL_RPATH "$ORIGIN/lib;$ORIGIN/../lib")
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
endforeach()
add_custom_target(qnt-wheel DEPENDS QntPython ${installed})
install(TARGETS QntPython DESTINATION qnt COMPONENT wheel)
install(TARGETS ${installed} DESTINATION qnt/bin COMPONENT wheel)
install(TARGETS qnt_runtime DESTINATION qnt/lib COMPONENT wheel)
install(CODE "set(copy_licenses [[${Python_EXECUTABLE}]]
  [[${CMAKE_CURRENT_SOURCE_DIR}/wheel/licenses.py]] [[${SKBUILD_METADATA_DIR}/licenses]])"
  COMPONENT wheel)
install(CODE [[
  file(GET_RUNTIME_DEPENDENCIES MODULES $<TARGET_FILE:QntPython>
    RESOLVED_DEPENDENCIES_VAR libraries CONFLICTING_DEPENDENCIES_PREFIX twice
    PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc..)[.]so")
  foreach(name ${twice_FILENAMES})
    list(GET twice_${name} 0 library)
    list(APPEND libraries ${library})
  endforeach()
  foreach(library ${libraries})
    get_filename_component(name ${library} NAME)
    file(REAL_PATH ${library} real)
    file(INSTALL ${real} DESTINATION ${CMAKE_INSTALL_PREFIX}/qnt/lib RENAME ${name})
  endforeach()
  execute_process(COMMAND ${copy_licenses} ${libraries} COMMAND_ERROR_IS_FATAL ANY)
]] COMPONENT wheel)
