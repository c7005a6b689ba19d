//===- Report.h - What quantizing did to each tensor ----------------------===//

#ifndef QNT_TOOLS_QUANT_TRANSLATE_REPORT_H
#define QNT_TOOLS_QUANT_TRANSLATE_REPORT_H

#include "Kernels.h"
#include "qnt/Checkpoint/Checkpoint.h"

namespace mlir::qnt {

struct Loss {
  /// Sums of squares.
  double signal = 0, noise = 0;
  double largest = 0;
  int64_t lostBlocks = 0;

  double getRelative() const { return noise == 0 ? 0 : sqrt(noise / signal); }
};

/// Dequantizes a few rows at a time.
Expected<Loss> measureLoss(Kernels &kernels, const HostTensor &source,
                           const HostValue &quantized);

struct Outcome {
  Entry entry;
  int64_t bytesBefore;
  /// Absent unless it was quantized now.
  std::optional<Loss> loss;
};

void printList(ArrayRef<Entry> entries, raw_ostream &os);
void printTable(ArrayRef<Outcome> outcomes, raw_ostream &os);
void printJson(ArrayRef<Outcome> outcomes, raw_ostream &os);
void printPlot(ArrayRef<Outcome> outcomes, raw_ostream &os);

} // namespace mlir::qnt

#endif // QNT_TOOLS_QUANT_TRANSLATE_REPORT_H
