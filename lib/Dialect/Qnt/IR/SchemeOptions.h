//===- SchemeOptions.h - Schemes and recipes from the command line --------===//

#ifndef QNT_LIB_DIALECT_QNT_IR_SCHEMEOPTIONS_H
#define QNT_LIB_DIALECT_QNT_IR_SCHEMEOPTIONS_H

#include "qnt/Dialect/IR/Types.h"

namespace mlir::qnt {

/// From a preset, a scheme's fields, or a whole `#qnt.scheme<...>`. A signed
/// value type alone has one `f32` scale.
Expected<SchemeAttr> parseScheme(StringRef text, MLIRContext *context);

/// Options that are empty take the scheme's default.
Expected<Recipe> parseRecipe(const Scheme &scheme, StringRef calibration,
                             StringRef rounding, StringRef scaleRounding,
                             bool areWeights = true);

} // namespace mlir::qnt

#endif // QNT_LIB_DIALECT_QNT_IR_SCHEMEOPTIONS_H
