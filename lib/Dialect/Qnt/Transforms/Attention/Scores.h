//===- Scores.h - Two matmuls around a softmax ----------------------------===//

#ifndef QNT_LIB_DIALECT_QNT_TRANSFORMS_ATTENTION_SCORES_H
#define QNT_LIB_DIALECT_QNT_TRANSFORMS_ATTENTION_SCORES_H

#include "Formula.h"

namespace mlir::qnt {

/// A step that hides scores, or adds to them.
struct Masking {
  /// What is added, or else the condition.
  Formula formula;
  /// What a hidden score becomes. Absent if the step adds.
  std::optional<double> fill;
  bool hidesWhereTrue = false;
};

/// What lies between the product of queries and keys, and the one with values.
struct Scores {
  /// Whether a matmul's left side comes of an exponential of another matmul,
  /// which makes a failure to match worth telling.
  static bool resembleAttention(MatmulOp weighing);
  /// The error says what doesn't fit.
  static Expected<Scores> of(MatmulOp weighing);

  MatmulOp scoring;
  double scale = 1;
  std::optional<double> softcap = {};
  SmallVector<Masking, 2> masks = {};
  /// The op whose result is the exponentials, in the shape that the program
  /// gave them.
  linalg::GenericOp exponentials = {};
};

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_TRANSFORMS_ATTENTION_SCORES_H
