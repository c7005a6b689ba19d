qnt_add_layer(QntToolSupport common USES_IR NEEDS QntDriver QntCheckpoint)

set(installed quant-opt quant-run quant-compile quant-translate quant-lsp-server)
foreach(tool ${installed} quant-bench)
  file(GLOB sources CONFIGURE_DEPENDS ${tool}/*.cpp)
  add_executable(${tool} ${sources})
  target_include_directories(${tool} PRIVATE .)
  target_link_libraries(${tool} PRIVATE QntToolSupport)
  target_precompile_headers(${tool} REUSE_FROM QntPrecompiled)
  # A precompiled header serves only code that is compiled just as it was.
  set_target_properties(${tool} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${tool} PRIVATE -O1 -fPIC)
endforeach()

add_library(QntPlugin MODULE plugin/Plugin.cpp)
target_link_libraries(QntPlugin PRIVATE QntPipelines)
target_compile_definitions(QntPlugin PRIVATE QNT_VERSION="${PROJECT_VERSION}")
set_target_properties(QntPlugin PROPERTIES PREFIX "")

install(TARGETS ${installed} QntPlugin EXPORT Qnt LIBRARY DESTINATION lib)

# Peers and limits must be optimized as well as anything they face.
set_source_files_properties(quant-bench/Baselines.cpp quant-bench/BitNet.cpp
  PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -O3)

add_subdirectory(python)
