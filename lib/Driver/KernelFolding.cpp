//===- KernelFolding.cpp - Folding constants through the JIT --------------===//

#include "Dialect/Qnt/Transforms/Folding.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Parser/Parser.h"
#include "qnt/Dialect/IR/Ops.h"
#include "qnt/Driver/Executable.h"
#include "qnt/Driver/Interpreter.h"
#include <mutex>

using namespace mlir;
using namespace mlir::qnt;

static std::string print(func::FuncOp function) {
  std::string text;
  llvm::raw_string_ostream os(text);
  function->print(os, OpPrintingFlags().enableDebugInfo(false).useLocalScope());
  return text;
}

/// A function of the op's operands that does only that op.
static std::string printAlone(Operation *op) {
  ImplicitLocOpBuilder builder(op->getLoc(), op->getContext());
  OwningOpRef<func::FuncOp> function = func::FuncOp::create(
      builder, "main",
      builder.getFunctionType(op->getOperandTypes(), op->getResultTypes()));
  builder.setInsertionPointToStart(function->addEntryBlock());
  Operation *copy = builder.clone(*op);
  copy->setOperands(function->getArguments());
  copy->setDiscardableAttrs(builder.getDictionaryAttr({}));
  func::ReturnOp::create(builder, copy->getResults());
  return print(*function);
}

namespace {

/// The compiler runs in a context of its own, since no dialect may be loaded
/// into the host's while a pass runs.
class Jit {
public:
  Jit() {
    DialectRegistry registry;
    registerDialects(registry);
    context.appendDialectRegistry(registry);
    context.getDiagEngine().registerHandler([](Diagnostic &) {});
  }

  /// Null if it doesn't compile. A model's layers share a few shapes.
  const Executable *get(const std::string &text) {
    auto [entry, isNew] = executables.try_emplace(text);
    if (isNew)
      if (auto module = parseSourceString<ModuleOp>(text, &context))
        entry->second =
            Executable::compile(module->lookupSymbol<func::FuncOp>("main"), {});
    return entry->second.get();
  }

  std::optional<HostValues> interpret(StringRef text,
                                      ArrayRef<HostValue> operands) {
    auto module = parseSourceString<ModuleOp>(text, &context);
    if (!module)
      return std::nullopt;
    return qnt::interpret(module->lookupSymbol<func::FuncOp>("main"), operands);
  }

private:
  MLIRContext context{MLIRContext::Threading::DISABLED};
  llvm::StringMap<std::unique_ptr<Executable>> executables;
};

class KernelFolding : public KernelFoldingInterface {
public:
  using KernelFoldingInterface::KernelFoldingInterface;

  std::optional<HostValues> run(Operation *op,
                                ArrayRef<HostValue> operands) override {
    return run(printAlone(op), operands, /*isSmall=*/false);
  }
  std::optional<HostValues> call(func::FuncOp function,
                                 ArrayRef<HostValue> operands,
                                 bool isSmall) override {
    return run(print(function), operands, isSmall);
  }

private:
  std::optional<HostValues> run(const std::string &text,
                                ArrayRef<HostValue> operands, bool isSmall) {
    // Each call uses all cores anyway.
    std::scoped_lock lock(mutex);
    if (!jit)
      jit.emplace();
    if (isSmall)
      return jit->interpret(text, operands);
    const Executable *executable = jit->get(text);
    return executable ? expectedToOptional(invoke(*executable, operands))
                      : std::nullopt;
  }

  static Expected<HostValues> invoke(const Executable &executable,
                                     ArrayRef<HostValue> operands) {
    Expected<RuntimeHandle<qnt_context>> context = createContext();
    if (!context)
      return context.takeError();
    Expected<Call> call =
        Call::prepareInPlace(executable, context->get(), operands);
    if (!call)
      return call.takeError();
    if (Error error = check(context->get(), call->run()))
      return error;
    return call->getOutputs();
  }

  std::mutex mutex;
  std::optional<Jit> jit;
};

} // namespace

void qnt::registerKernelFolding(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *, QntDialect *dialect) {
    dialect->addInterface(std::make_unique<KernelFolding>(dialect));
  });
}
