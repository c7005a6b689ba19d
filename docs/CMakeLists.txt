# The references are generated from ODS and committed, so that they can be read
# without a build. A test checks that they are current.
set(sources ${PROJECT_SOURCE_DIR}/include/qnt)
set(tblgen $<TARGET_FILE:mlir-tblgen> -I${PROJECT_SOURCE_DIR}/include
  -I${PROJECT_SOURCE_DIR}/lib
  "-I$<JOIN:${MLIR_INCLUDE_DIRS},$<SEMICOLON>-I>")
set(pass_files qnt/Dialect/Transforms Kernel Conversion Program Distributed Weights)
list(TRANSFORM pass_files REPLACE "(.+)" "include \"\\1/Passes.td\"\n")
string(JOIN "" all_passes ${pass_files})
file(CONFIGURE OUTPUT Passes.td CONTENT "${all_passes}")

file(GLOB_RECURSE definitions ${sources}/*.td ${PROJECT_SOURCE_DIR}/lib/*.td)
add_custom_command(OUTPUT ops.md passes.md
  COMMAND ${tblgen} -gen-dialect-doc ${sources}/Dialect/IR/Ops.td -o ops.md
  COMMAND ${tblgen} -gen-pass-doc Passes.td -o passes.md
  DEPENDS ${definitions}
  COMMAND_EXPAND_LISTS VERBATIM)
add_custom_target(qnt-docs ALL DEPENDS ops.md passes.md)
add_custom_target(qnt-update-docs
  COMMAND ${CMAKE_COMMAND} -E copy ops.md passes.md ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS qnt-docs)
