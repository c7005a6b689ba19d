//===- Panels.cpp - What Python needs to hold weights as panels -----------===//

#include "Bindings.h"
#include "Dialect/Qnt/IR/Layout.h"
#include "Dialect/Storage/StorageOps.h"
#include "Kernel/Passes.h"
#include "Runtime/Internal.h"
#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "qnt/Checkpoint/Checkpoint.h"
#include "qnt/Driver/Executable.h"

using namespace mlir;
using namespace mlir::qnt;
using namespace mlir::qnt::python;

namespace {
/// A context for text that the package wrote, which keeps the last error.
struct TextContext : MLIRContext {
  TextContext() : MLIRContext(Threading::DISABLED) {
    loadDialect<QntDialect, func::FuncDialect>();
    getDiagEngine().registerHandler(
        [this](Diagnostic &diagnostic) { error = diagnostic.str(); });
  }

  std::string error;
};
} // namespace

/// The `#qnt.panels` that the compiler gives the weights of the one matmul in
/// `text`. Empty if its kernel reads them from their store.
static std::string chooseLayout(const std::string &text,
                                const std::string &chip) {
  TextContext context;
  auto module = parseSourceString<ModuleOp>(text, &context);
  PassManager passes(&context);
  passes.addPass(createSelectKernelsPass({"native", "", chip}));
  if (!module || failed(passes.run(*module)))
    throw Failure(context.error);
  std::string layout;
  module->walk([&](RepackOp op) {
    if (isa<BlockArgument>(op.getSource()))
      llvm::raw_string_ostream(layout)
          << Attribute(op.getType().getLayoutAttr());
  });
  return layout;
}

/// The fields of `Geometry` in _panels.py, for the type of a matrix in panels.
static nb::tuple describePanels(const std::string &text) {
  TextContext context;
  auto type =
      dyn_cast_if_present<QuantizedTensorType>(parseType(text, &context));
  std::optional<PanelLayout> layout = type ? type.getLayout() : std::nullopt;
  if (!layout)
    throw Failure("expected a matrix in panels: " + context.error);
  const Scheme &scheme = type.getScheme();
  nb::list parts;
  for (const StoragePart &part : getStorageParts(type))
    parts.append(nb::make_tuple(toTuple(part.getSpec(type.getShape()).shape),
                                getInfo(part.element).name.str()));
  nb::list pieces;
  for (const PanelLayout::Piece &piece : layout->getPieces())
    pieces.append(nb::make_tuple(piece.first, piece.bits, piece.words));
  // Panels repeat a scale for each of its rows, and pack codes along K.
  Scheme byRows = scheme;
  byRows.packedAxis = -1;
  if (scheme.block.size() > 1)
    byRows.block = {scheme.block.back()};
  return nb::make_tuple(parts, stringifyEnum(layout->form).str(),
                        layout->kIsLast, layout->field.bits, layout->field.bias,
                        pieces, formatScheme(byRows, /*mayUsePreset=*/false));
}

static std::string reshapeScheme(const std::string &text, const nb::tuple &from,
                                 const nb::tuple &to) {
  TextContext context;
  Builder builder(&context);
  Block block;
  Value source = block.addArgument(
      QuantizedTensorType::get(toShape(from), builder.getF32Type(),
                               findScheme(text)),
      builder.getUnknownLoc());
  LayoutOperands reshape(MoveKind::Reshape, source, {}, {},
                         getAsIndexOpFoldResult(&context, toShape(to)));
  return formatScheme(getSchemeAttr(orThrow(reshape.inferType())).getValue(),
                      /*mayUsePreset=*/false);
}

/// The fields of `Store` in _panels.py.
static nb::tuple describeStore(const std::string &text) {
  Scheme scheme = findScheme(text);
  return nb::make_tuple(
      scheme.getValueInfo().bits, toTuple(scheme.getUnitExtents(2)),
      toTuple(scheme.getBlockExtents(2)), scheme.isTernary(),
      scheme.store == StoreKind::PackedBase3, scheme.value == ValueKind::E4M3);
}

/// Host memory as the runtime gives it to weights: aligned for the kernels, and
/// in huge pages if it is large.
static nb::ndarray<nb::numpy, uint8_t> allocatePanels(int64_t bytes) {
  RuntimeHandle<qnt_context> context = orThrow(createContext(/*threads=*/1));
  qnt_prepacked *memory = qnt_prepacked_create();
  nb::capsule owner(memory, [](void *pointer) noexcept {
    qnt_prepacked_destroy(static_cast<qnt_prepacked *>(pointer));
  });
  void *data = nullptr;
  orThrow(check(context.get(),
                qnt_rt_prepacked_reserve(context.get(), memory, /*key=*/0,
                                         QNT_HOST, bytes, &data)));
  return {data, {size_t(bytes)}, owner};
}

void python::bindPanels(nb::module_ &module) {
  module.def("choose_layout", chooseLayout);
  module.def("describe_panels", describePanels);
  module.def("reshape_scheme", reshapeScheme);
  module.def("describe_store", describeStore);
  module.def("allocate_panels", allocatePanels);
}
