find_package(Python3 3.11 COMPONENTS Interpreter)
get_filename_component(python_folder "${Python3_EXECUTABLE}" DIRECTORY)
find_program(QNT_LIT NAMES lit llvm-lit NAMES_PER_DIR
  HINTS ${python_folder} ${LLVM_TOOLS_BINARY_DIR})

file(CONFIGURE OUTPUT lit.site.cfg.py @ONLY CONTENT [[
config.build_root = r"@PROJECT_BINARY_DIR@"
config.llvm_tools = r"@LLVM_TOOLS_BINARY_DIR@"
config.python = r"@Python3_EXECUTABLE@"
config.c_compiler = r"@CMAKE_C_COMPILER@"
config.cxx_compiler = r"@CMAKE_CXX_COMPILER@"
config.cmake = r"@CMAKE_COMMAND@"
config.cmake_generator = r"@CMAKE_GENERATOR@"
config.cpack = r"@CMAKE_CPACK_COMMAND@"
config.sanitizer_flags = r"@sanitizer_flags@".replace(";", " ")
lit_config.load_config(config, r"@CMAKE_CURRENT_SOURCE_DIR@/lit.cfg.py")
]])

# A test in C++ is built here, and run by lit.
function(qnt_add_test_program source)
  get_filename_component(name ${source} NAME_WE)
  add_executable(test-${name} ${source})
  target_link_libraries(test-${name} PRIVATE ${ARGN})
  target_compile_options(test-${name} PRIVATE -O1)
  add_dependencies(check-qnt test-${name})
endfunction()

add_custom_target(check-qnt
  COMMAND ${QNT_LIT} --succinct --verbose ${CMAKE_CURRENT_BINARY_DIR}
  DEPENDS quant-opt quant-run quant-compile quant-bench quant-lsp-server quant-translate
    QntPlugin qnt-docs
  USES_TERMINAL)
if(TARGET QntPython)
  add_dependencies(check-qnt QntPython)
endif()

qnt_add_test_program(Format/queries.cpp QntFormat)
qnt_add_test_program(Conversion/minifloats-as-apfloat.cpp QntDriver)
qnt_add_test_program(Dialect/Qnt/IR/builders.cpp QntDriver)
qnt_add_test_program(Fuzz/parsers.cpp QntCheckpoint)
if(QNT_SANITIZE MATCHES fuzzer)
  target_compile_definitions(test-parsers PRIVATE QNT_LIBFUZZER)
  target_link_options(test-parsers PRIVATE -fsanitize=fuzzer -static-libsan)
endif()
qnt_add_test_program(Compatibility/enum-numbers.cpp QntFormat)
qnt_add_test_program(Compatibility/version-1-c.c QntCAPI)
qnt_add_test_program(Compatibility/version-1-cpp.cpp QntDriver QntCheckpoint)
