find_package(Python3 3.11 COMPONENTS Interpreter)
get_filename_component(python_folder "${Python3_EXECUTABLE}" DIRECTORY)
find_program(QNT_LIT NAMES lit llvm-lit NAMES_PER_DIR
  HINTS ${python_folder} ${LLVM_TOOLS_BINARY_DIR})

file(CONFIGURE OUTPUT lit.site.cfg.py @ONLY CONTENT [[
config.build_root = r"@PROJECT_BINARY_DIR@"
config.llvm_tools = r"@LLVM_TOOLS_BINARY_DIR@"
config.python = r"@Python3_EXECUTABLE@"
config.c_compiler = r"@CMAKE_C_COMPILER@"
lit_config.load_config(config, r"@CMAKE_CURRENT_SOURCE_DIR@/lit.cfg.py")
]])

add_custom_target(check-qnt
  COMMAND ${QNT_LIT} --succinct --verbose ${CMAKE_CURRENT_BINARY_DIR}
  DEPENDS quant-opt quant-run quant-compile quant-bench qnt-docs
  USES_TERMINAL)
