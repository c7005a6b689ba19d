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
qnt_tablegen(Dialect/Transforms/Passes.td
  Passes.h.inc "gen-pass-decls -name=QntTransforms")

add_custom_target(QntPublicGenerated DEPENDS ${TABLEGEN_OUTPUT})
