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

qnt_tablegen(Format/Enums.td
  Enums.h.inc gen-enum-decls
  Enums.cpp.inc gen-enum-defs)
qnt_tablegen(Dialect/IR/Types.td
  Dialect.h.inc gen-dialect-decls
  Dialect.cpp.inc gen-dialect-defs
  Attributes.h.inc gen-attrdef-decls
  Attributes.cpp.inc gen-attrdef-defs
  Types.h.inc gen-typedef-decls
  Types.cpp.inc gen-typedef-defs)
qnt_tablegen(Dialect/IR/Ops.td
  Interfaces.h.inc gen-op-interface-decls
  Interfaces.cpp.inc gen-op-interface-defs
  Ops.h.inc gen-op-decls
  Ops.cpp.inc gen-op-defs)
qnt_tablegen(Dialect/IR/InternalOps.td
  InternalInterfaces.h.inc gen-op-interface-decls
  InternalInterfaces.cpp.inc gen-op-interface-defs
  InternalOps.h.inc gen-op-decls
  InternalOps.cpp.inc gen-op-defs)
foreach(layer Dialect/Transforms Conversion Codegen)
  get_filename_component(group ${layer} NAME)
  qnt_tablegen(${layer}/Passes.td
    Passes.h.inc "gen-pass-decls -name=Qnt${group}")
endforeach()

add_custom_target(QntGenerated DEPENDS ${TABLEGEN_OUTPUT})
