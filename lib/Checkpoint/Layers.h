//===- Layers.h - Quantized weights that span several tensors -------------===//

#ifndef QNT_LIB_CHECKPOINT_LAYERS_H
#define QNT_LIB_CHECKPOINT_LAYERS_H

#include "Config.h"
#include "Formats.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::qnt {

/// Makes one storage tensor, when it is needed.
using PartReader = std::function<Expected<HostTensor>(const TensorSpec &)>;

/// The bytes of a tensor that has just the part's size.
PartReader keep(const HostTensor &tensor);
/// What `fill` writes over zeros.
PartReader compute(std::function<void(HostTensor &)> fill);
/// A matrix of 16- or 32-bit elements, transposed.
PartReader transpose(const HostTensor &matrix);
/// The first element as an `f32` scalar, or its reciprocal.
PartReader widenScalar(const HostTensor &tensor, bool inverts);

/// Checks the scheme, and makes `entry` load its parts and check its codes.
Error define(Entry &entry, StringRef format, ArrayRef<int64_t> shape,
             const Scheme &scheme, ArrayRef<PartReader> parts);

/// With scales of the type of `scales`, in `packed_u32`.
Expected<Scheme> makeScheme(ValueKind value, ArrayRef<int64_t> block,
                            const StoredTensor &scales);

/// The same for integers of so many bits, which are one stream along a row.
Expected<Scheme> makeIntegerScheme(int64_t bits, bool isSigned,
                                   ArrayRef<int64_t> block,
                                   const StoredTensor &scales);

/// The block extent that cuts `extent` into so many groups. Those of `stated`
/// go first.
Expected<int64_t> inferBlock(int64_t extent, int64_t groups,
                             ArrayRef<int64_t> stated);

/// The tensors whose names start alike, while an importer reads them.
struct Layer {
  const StoredTensors &tensors;
  const Config &config;
  /// Our own schemes by their text, which is slow to parse.
  llvm::StringMap<Scheme> &schemes;
  std::string prefix;
  /// The names of its tensors, so far.
  llvm::StringSet<> taken;
  Entry entry;
  /// What its inputs go through first, as InputTransforms.h says.
  std::vector<Entry> transforms;

  /// Null if it is absent. It is no longer a tensor of its own.
  const StoredTensor *take(StringRef suffix);
  /// An error unless it is there, of one of the types, and of such a shape.
  /// Dynamic extents match any.
  Error expect(StringRef suffix, ArrayRef<StringRef> types,
               ArrayRef<int64_t> shape);
  /// The same for a float of any shape, with one element.
  Error expectScalar(StringRef suffix);
  /// After `expect`.
  const StoredTensor &get(StringRef suffix) { return *take(suffix); }

  /// The block that cuts a matrix into so many groups along each axis. It must
  /// be the only one that does: of the config's, or else of the likely ones.
  Expected<Shape> chooseBlock(ArrayRef<int64_t> matrix,
                              ArrayRef<int64_t> groups,
                              int64_t usualSide = 0) const;
};

inline constexpr int64_t any = dynamicExtent;

// These take a layer whose prefix ends before `weight` or `qweight`.
Error importGptqOrAwq(Layer &layer, bool isAwq);
Error importPackedIntegers(Layer &layer);
Error importFp4(Layer &layer, bool isPacked);
Error importBitNet(Layer &layer);
Error importRowPairs(Layer &layer);
Error importMlx(Layer &layer);
Error importBitsAndBytes(Layer &layer);
// These take a layer with an empty prefix, and whole names.
Error importScaledBytes(Layer &layer, StringRef codes, StringRef scales);
Error importSignedFp4(Layer &layer, StringRef codes, StringRef scales);
/// A tensor that we wrote. The prefix ends before `codes`.
Error importOwn(Layer &layer, StringRef description);
/// The prefix is the whole name.
Error importEncoded(Layer &layer);
/// The prefix ends before `blocks`.
Error importExperts(Layer &layer);

/// Whether its elements are one byte wide, and not `BOOL`.
bool isByte(const StoredTensor &stored);

/// Imports the layer whose codes are the tensor `name`, if there is one.
std::optional<Error> importLayer(StringRef name, Layer &layer);

/// Makes an entry of each layer, and of each tensor that is in none.
Error importLayers(const StoredTensors &tensors, const Config &config,
                   Checkpoint &checkpoint);

} // namespace mlir::qnt

#endif // QNT_LIB_CHECKPOINT_LAYERS_H
