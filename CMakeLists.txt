cmake_minimum_required(VERSION 3.20)
project(quant-mlir VERSION 0.1.0 LANGUAGES C CXX)

option(QNT_ENABLE_ASSERTIONS "Keep assertions in optimized builds" ON)
option(QNT_INCLUDE_TESTS "Add the check-qnt target" ${PROJECT_IS_TOP_LEVEL})
set(QNT_SANITIZE "" CACHE STRING "What clang's -fsanitize gets, such as address,undefined")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_package(Threads REQUIRED)
find_package(MLIR CONFIG HINTS ENV MLIR_DIR /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT MLIR_FOUND OR NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "quant-mlir needs MLIR 22. Run tools/dev build, which "
    "installs it, or set MLIR_DIR to the folder that holds MLIRConfig.cmake.")
endif()
list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)

# Headers in include/ are installed. Those in lib/ are private.
include_directories(include ${PROJECT_BINARY_DIR}/include lib ${PROJECT_BINARY_DIR}/lib)
include_directories(SYSTEM ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
# Fused multiply-adds would change the bits that the interpreter computes.
add_compile_options(-Wall -Wextra -Wno-unused-parameter -ffp-contract=off
  -fno-exceptions -fvisibility-inlines-hidden)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # It misfires on the optionals in ODS-generated parsers.
  add_compile_options(-Wno-maybe-uninitialized)
endif()
if(NOT LLVM_ENABLE_RTTI)
  add_compile_options(-fno-rtti)
endif()
if(QNT_ENABLE_ASSERTIONS)
  add_compile_options(-UNDEBUG)
endif()
if(QNT_SANITIZE)
  add_compile_options(-fsanitize=${QNT_SANITIZE} -fno-sanitize-recover=all -g1)
  # The tests preload the same runtime into Python and mlir-opt.
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-libgcc-file-name
    -rtlib=compiler-rt OUTPUT_VARIABLE builtins)
  get_filename_component(runtimes "${builtins}" DIRECTORY)
  set(sanitizer_flags -fsanitize=${QNT_SANITIZE} -shared-libsan
    -Wl,-rpath,${runtimes})
  add_link_options(${sanitizer_flags})
endif()

# Installed programs find MLIR where it was when they were built.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

# qnt_tablegen(<source.td> <output> <generator> [<output> <generator>]...)
function(qnt_tablegen source)
  set(LLVM_TARGET_DEFINITIONS ${source})
  get_filename_component(folder ${source} DIRECTORY)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  while(ARGN)
    list(POP_FRONT ARGN output generator)
    separate_arguments(generator)
    mlir_tablegen(${folder}/${output} -${generator})
  endwhile()
  set(TABLEGEN_OUTPUT ${TABLEGEN_OUTPUT} PARENT_SCOPE)
endfunction()

add_subdirectory(include/qnt)
add_subdirectory(lib)
add_subdirectory(tools)
if(QNT_INCLUDE_TESTS)
  add_subdirectory(docs)
  add_subdirectory(test)
endif()

install(EXPORT Qnt NAMESPACE Qnt:: FILE QntTargets.cmake
  DESTINATION lib/cmake/Qnt)
install(DIRECTORY include/qnt ${PROJECT_BINARY_DIR}/include/qnt
  DESTINATION include FILES_MATCHING PATTERN *.h PATTERN *.td PATTERN *.h.inc
  PATTERN CMakeFiles EXCLUDE)
if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  include(CPack)
endif()
