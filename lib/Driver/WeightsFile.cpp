//===- WeightsFile.cpp - Prepacking weights ahead of time -----------------===//

#include "WeightsFile.h"
#include "PrepackSteps.h"
#include "Runtime/Internal.h"
#include "mlir/Pass/Pass.h"
#include "qnt/Dialect/IR/Types.h"

using namespace mlir;
using namespace mlir::qnt;

Error qnt::writeWeightsFile(qnt_context *context,
                            const qnt_prepacked *prepacked, qnt_memory memory,
                            StringRef path, OutputFiles &files) {
  return files.add(path, [&](llvm::raw_fd_ostream &os) {
    auto append = [](void *stream, const void *data, size_t bytes) {
      static_cast<llvm::raw_fd_ostream *>(stream)->write(
          static_cast<const char *>(data), bytes);
    };
    return check(context, qnt_rt_prepacked_write(context, prepacked, memory,
                                                 append, &os));
  });
}

namespace {
struct PrepackHere : PassWrapper<PrepackHere, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(PrepackHere)

  PrepackHere(const CompileOptions &options, const NamedWeights *weights,
              qnt_context *context, qnt_prepacked *prepacked)
      : weights(weights), context(context), prepacked(prepacked),
        memory(options.onDevice ? QNT_CUDA : QNT_HOST),
        allowLoss(options.allowLoss) {}

  void runOnOperation() override;
  /// Takes the function out of the module.
  LogicalResult evaluate(func::FuncOp function);
  Error keep(const HostValue &value, Type type, uint64_t fingerprint) const;

  const NamedWeights *weights;
  qnt_context *context;
  qnt_prepacked *prepacked;
  qnt_memory memory;
  bool allowLoss;
};
} // namespace

/// Makes the entries that the calling convention would.
Error PrepackHere::keep(const HostValue &value, Type type,
                        uint64_t fingerprint) const {
  uint64_t entry = 0;
  auto nextKey = [&] {
    return qnt_rt_prepacked_key(fingerprint, entry++, memory);
  };
  auto keepExtent = [&](int64_t extent) {
    return check(context, qnt_rt_prepacked_set_extent(context, prepacked,
                                                      nextKey(), extent));
  };
  if (type.isIntOrIndexOrFloat())
    return keepExtent(int64_t(value.parts[0].getBits(0)));
  for (const HostTensor &part : value.parts) {
    void *data = nullptr;
    if (Error error = check(
            context,
            qnt_rt_prepacked_reserve(context, prepacked, nextKey(), QNT_HOST,
                                     int64_t(part.getBytes().size()), &data)))
      return error;
    llvm::copy(part.getBytes(), static_cast<char *>(data));
  }
  for (auto [known, extent] : llvm::zip(getLogicalShape(type), value.shape))
    if (Error error =
            known == dynamicExtent ? keepExtent(extent) : Error::success())
      return error;
  return Error::success();
}

LogicalResult PrepackHere::evaluate(func::FuncOp function) {
  auto emit = [&] { return emitError(function.getLoc()); };
  OwningOpRef<ModuleOp> module = ModuleOp::create(function.getLoc());
  function->moveBefore(module->getBody(), module->end());
  if (!weights)
    return success();
  HostValues inputs(function.getNumArguments());
  for (auto [index, input] : llvm::enumerate(inputs))
    if (failed(report(weights->load(function, index).moveInto(input), emit)))
      return failure();
  SmallVector<uint64_t> fingerprints;
  for (unsigned index : llvm::seq(function.getNumResults()))
    fingerprints.push_back(function
                               .getResultAttrOfType<IntegerAttr>(
                                   index, QntDialect::prepackedAttrName)
                               .getInt());
  // It becomes a plain function, and any plans in it were for another machine.
  function->removeAttr(QntDialect::prepackedAttrName);
  function.removeArgAttrsAttr();
  function.removeResAttrsAttr();
  function.walk(
      [](Operation *op) { op->removeAttr(QntDialect::planAttrName); });
  CompileOptions options;
  options.allowLoss = allowLoss;
  std::unique_ptr<Executable> executable =
      Executable::compile(function, options);
  if (!executable)
    return failure();
  Expected<Call> call = Call::prepareInPlace(*executable, context, inputs);
  if (failed(
          report(call ? check(context, call->run()) : call.takeError(), emit)))
    return failure();
  weights->checkpoint.release();
  for (auto [value, type, fingerprint] : llvm::zip_equal(
           call->getOutputsInPlace(), function.getResultTypes(), fingerprints))
    if (failed(report(keep(value, type, fingerprint), emit)))
      return failure();
  return success();
}

void PrepackHere::runOnOperation() {
  for (auto function :
       llvm::make_early_inc_range(getOperation().getOps<func::FuncOp>())) {
    if (isPrepack(function) && failed(evaluate(function)))
      return signalPassFailure();
  }
}

void qnt::takeOutPrepacking(CompileOptions &options,
                            const NamedWeights *weights, qnt_context *context,
                            qnt_prepacked *prepacked) {
  options.keepOriginal = false;
  options.afterHoisting = [pass = PrepackHere(options, weights, context,
                                              prepacked)](OpPassManager &pm) {
    pm.addPass(std::make_unique<PrepackHere>(pass));
  };
}
