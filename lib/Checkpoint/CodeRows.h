//===- CodeRows.h - Packing and unpacking one line of codes ---------------===//

#ifndef QNT_LIB_CHECKPOINT_CODEROWS_H
#define QNT_LIB_CHECKPOINT_CODEROWS_H

#include "qnt/Format/HostTensor.h"
#include "qnt/Format/Scheme.h"

namespace mlir::qnt {

/// The codes of a scheme that packs the last axis, or none.
class CodeRows {
public:
  CodeRows(const HostTensor &units, const Scheme &scheme, int64_t length);

  /// Into `codes`, each as its bits and no others.
  void load(int64_t row);
  /// From the low bits of `codes`.
  void store(int64_t row);

  int64_t count = 0;
  /// One line, a byte a code, and then zeros up to a whole unit.
  std::vector<uint8_t> codes;

private:
  uint8_t *getRow(int64_t row) const {
    return reinterpret_cast<uint8_t *>(units.getBytes().data()) + row * bytes;
  }

  HostTensor units;
  StoreKind kind;
  ValueInfo info;
  int64_t length, bytes = 0;
};

} // namespace mlir::qnt

#endif // QNT_LIB_CHECKPOINT_CODEROWS_H
