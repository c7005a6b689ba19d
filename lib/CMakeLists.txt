# One library for each layer of docs/architecture.md, in the order given there.

# Free of LLVM, and of the C++ library, so that a C compiler can link it.
file(GLOB runtime_sources CONFIGURE_DEPENDS Runtime/*.cpp)
add_library(qnt_runtime STATIC ${runtime_sources})
target_compile_options(qnt_runtime PRIVATE -fno-rtti -fno-threadsafe-statics)
target_link_libraries(qnt_runtime PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(qnt_runtime PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
add_library(Qnt::qnt_runtime ALIAS qnt_runtime)
install(TARGETS qnt_runtime EXPORT Qnt ARCHIVE DESTINATION lib)

qnt_tablegen(Dialect/TMTensor/TMTensorOps.td
  TMTensorDialect.h.inc gen-dialect-decls
  TMTensorDialect.cpp.inc gen-dialect-defs
  TMTensorOps.h.inc gen-op-decls
  TMTensorOps.cpp.inc gen-op-defs)
foreach(group Host Storage)
  qnt_tablegen(Dialect/${group}/${group}Ops.td
    ${group}Interfaces.h.inc gen-op-interface-decls
    ${group}Interfaces.cpp.inc gen-op-interface-defs
    ${group}Ops.h.inc gen-op-decls
    ${group}Ops.cpp.inc gen-op-defs)
endforeach()
qnt_tablegen(Kernel/Ops/KernelInterface.td
  KernelInterface.h.inc gen-op-interface-decls
  KernelInterface.cpp.inc gen-op-interface-defs)
foreach(layer Kernel Conversion Program Distributed Weights)
  qnt_tablegen(${layer}/Passes.td Passes.h.inc "gen-pass-decls -name=Qnt${layer}")
endforeach()
add_custom_target(QntGenerated DEPENDS ${TABLEGEN_OUTPUT})
add_dependencies(QntGenerated QntPublicGenerated)

# Parsing upstream headers is most of a build, so it is done once.
file(CONFIGURE OUTPUT Precompiled.cpp CONTENT "")
add_library(QntPrecompiled OBJECT ${CMAKE_CURRENT_BINARY_DIR}/Precompiled.cpp)
target_precompile_headers(QntPrecompiled PRIVATE Precompiled.h)
target_compile_options(QntPrecompiled PRIVATE -O1)
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # The same headers then give the same file, which a compiler cache needs.
  target_compile_options(QntPrecompiled PRIVATE "SHELL:-Xclang -fno-pch-timestamp")
endif()

# qnt_add_layer(<target> <folders> [USES_IR] [NEEDS <target>...])
#
# Layers that build IR spend a few milliseconds in their own code, so they are
# optimized lightly, which halves the time that they take to build.
function(qnt_add_layer name folders)
  cmake_parse_arguments(ARG "USES_IR" "" "NEEDS" ${ARGN})
  list(TRANSFORM folders APPEND /*.cpp)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folders})
  add_library(${name} STATIC ${sources})
  add_dependencies(${name} QntGenerated)
  target_link_libraries(${name} PUBLIC ${ARG_NEEDS} LLVM)
  target_include_directories(${name} PUBLIC $<INSTALL_INTERFACE:include>
    "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include;${PROJECT_BINARY_DIR}/include>")
  target_include_directories(${name} SYSTEM INTERFACE
    "$<BUILD_INTERFACE:${LLVM_INCLUDE_DIRS};${MLIR_INCLUDE_DIRS}>")
  target_compile_features(${name} INTERFACE cxx_std_17)
  if(CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_CURRENT_FUNCTION_LIST_DIR)
    add_library(Qnt::${name} ALIAS ${name})
    install(TARGETS ${name} EXPORT Qnt ARCHIVE DESTINATION lib)
  endif()
  if(ARG_USES_IR)
    target_link_libraries(${name} PUBLIC MLIR)
    target_precompile_headers(${name} REUSE_FROM QntPrecompiled)
    target_compile_options(${name} PRIVATE -O1)
  endif()
endfunction()

qnt_add_layer(QntFormat Format)
qnt_add_layer(QntReference Reference NEEDS QntFormat)
qnt_add_layer(QntDialect
  "Dialect/Qnt/IR;Dialect/Host;Dialect/Storage;Dialect/Qnt/Interfaces;Dialect/TMTensor"
  USES_IR NEEDS QntReference)
qnt_add_layer(QntInterpreter Interpreter USES_IR NEEDS QntDialect)
qnt_add_layer(QntTransforms Dialect/Qnt/Transforms USES_IR NEEDS QntInterpreter)
set_source_files_properties(Dialect/Qnt/Transforms/HoistWeights.cpp PROPERTIES
  COMPILE_DEFINITIONS QNT_VERSION="${PROJECT_VERSION}")
qnt_add_layer(QntKernel Kernel USES_IR NEEDS QntTransforms)
qnt_add_layer(QntConversion Conversion USES_IR NEEDS QntKernel)
qnt_add_layer(QntProgram Program USES_IR NEEDS QntKernel)
qnt_add_layer(QntDistributed Distributed USES_IR NEEDS QntDialect)
qnt_add_layer(QntCheckpoint Checkpoint NEEDS QntDialect)
set_source_files_properties(Checkpoint/Modules.cpp PROPERTIES COMPILE_OPTIONS -O1)
qnt_add_layer(QntWeights Weights USES_IR NEEDS QntCheckpoint QntTransforms)
qnt_add_layer(QntPipelines Pipelines USES_IR
  NEEDS QntConversion QntProgram QntDistributed QntWeights)
qnt_add_layer(QntDriver Driver USES_IR
  NEEDS QntPipelines QntCheckpoint qnt_runtime)
qnt_add_layer(QntCAPI CAPI USES_IR NEEDS QntDriver)

# MLIR's shared library lacks its C interface, whose own targets would bring a
# second copy of MLIR with them.
target_link_libraries(QntCAPI INTERFACE $<TARGET_FILE:MLIRCAPIIR>)
target_link_libraries(QntCAPI INTERFACE QntDriver)

# Generated headers hold a copy of the runtime's, and so need no include path.
set(runtime_header ${PROJECT_SOURCE_DIR}/include/qnt/Runtime/Runtime.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${runtime_header})
file(READ ${runtime_header} runtime_text)
file(CONFIGURE OUTPUT RuntimeHeader.inc CONTENT "R\"C(@runtime_text@)C\"" @ONLY)
target_include_directories(QntDriver PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

include(CMakePackageConfigHelpers)
write_basic_package_version_file(QntConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion)
configure_file(QntConfig.cmake.in QntConfig.cmake @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/QntConfig.cmake
  ${CMAKE_CURRENT_BINARY_DIR}/QntConfigVersion.cmake DESTINATION lib/cmake/Qnt)
