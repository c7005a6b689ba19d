//===- Flags.cpp - quant-translate's command line -------------------------===//

#include "Flags.h"

#include "llvm/Support/Regex.h"

using namespace mlir;
using namespace mlir::qnt;

Error TranslateFlags::check() const {
  if (output.empty() && !list && !wantsReport())
    return makeError("nothing to do; expected -o FILE, --list or --report");
  if (!llvm::Regex("^(table|json|svg|.*\\.(txt|json|svg))?$").match(report))
    return makeError("expected --report to be table, json, or a .txt, .json or "
                     ".svg file");
  if (quantize.empty() &&
      (quantize.getNumOccurrences() || !include.empty() || !skip.empty() ||
       !calibration.empty() || !rounding.empty() || !scaleRounding.empty() ||
       allowLoss || !rules.empty() || !importance.empty()))
    return makeError(
        "--include, --skip, --rule, --importance, --allow-loss, --calibration "
        "and the "
        "roundings need --quantize=SCHEME; --tensor chooses tensors");
  return Error::success();
}
