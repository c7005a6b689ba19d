//===- Views.h - Runs of a tensor's elements, codes and scales ------------===//
//
// Views know where things lie. They are made outside a kernel and used inside.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_KERNEL_CODEC_VIEWS_H
#define QNT_LIB_KERNEL_CODEC_VIEWS_H

#include "Values.h"
#include "mlir/IR/ValueRange.h"
#include "qnt/Format/Storage.h"

namespace mlir::qnt {

/// Consecutive elements along the last axis.
struct Run {
  /// Of the first element, which is within the tensor.
  Exprs position;
  int64_t lanes;
  /// How many of the lanes exist. It may be more than `lanes`.
  Expr count;
  /// The first element's column is a multiple of this.
  int64_t alignment;
  /// The first element's column modulo 5, where `alignment` doesn't give it but
  /// it is known.
  std::optional<int64_t> columnModFive = {};

  Expr getColumn() const { return position.back(); }
  /// Replaces the lanes that don't exist by `filler`.
  Expr fillTail(Expr values, Operand filler) const;
  /// Units of five values make runs five times as long as suits the machine.
  /// Those are worked on in five parts, and others in one.
  int64_t countParts() const { return lanes % 5 == 0 ? 5 : 1; }
  /// Only the first part is sure to have an element that exists.
  Run getPart(int64_t index) const;
  /// Visits the parts that exist.
  void forEachPart(function_ref<void(const Run &)> body) const;
};

/// The run at `position`, whose column is a multiple of `alignment`, in a line
/// that ends at `end`.
Run makeRun(Exprs position, int64_t lanes, Expr end, int64_t alignment);

/// A shape cut into cells, which are numbered in row-major order.
struct Grid {
  Grid(ArrayRef<Expr> extents, ArrayRef<int64_t> cell);

  Expr size() const;
  /// The number of the cell that holds an element.
  Expr find(ArrayRef<Expr> position) const;
  /// The position of a cell's first element.
  Exprs getOrigin(Expr index) const;

  Exprs extents, counts;
  /// `wholeAxis` wherever one cell is known to span the axis.
  Shape cell;
};

Expr product(Emitter &e, ArrayRef<Expr> factors);
Expr linearize(Emitter &e, ArrayRef<Expr> position, ArrayRef<Expr> extents);
Exprs delinearize(Expr index, ArrayRef<Expr> extents);
/// See `StorageExtent::count`.
Expr countStored(const StorageExtent &extent, Expr logical);

/// Index values as `i64`. Rank 0 becomes one axis of 1.
Exprs getExtents(Emitter &e, ValueRange extents);
/// Of a scalar or shaped type that has passed the verifiers.
ElementKind getKind(Type type);
/// The address of a memref's elements, in their memory type.
Pointer getPointer(Emitter &e, Value buffer);

/// A plain tensor, read and written as `f32`.
struct FloatView {
  FloatView(Emitter &e, Value buffer, ArrayRef<Expr> extents);
  FloatView(Pointer data, ElementKind kind, ArrayRef<Expr> extents)
      : data(data), kind(kind), extents(extents) {}

  Pointer locate(ArrayRef<Expr> position) const;
  /// Lanes that don't exist are zero.
  Expr load(const Run &run) const;
  void store(const Run &run, Expr values) const;

  Pointer data;
  ElementKind kind;
  Exprs extents;
};

/// The codes of a quantized tensor, in any store.
struct CodeView {
  CodeView(Emitter &e, Value buffer, const Scheme &scheme,
           ArrayRef<Expr> extents);

  /// Lanes are `i32` or `i8`. Those that don't exist are unspecified.
  Expr load(const Run &run, Type laneType) const;
  /// `i32` lanes, from a position whose coordinates may be vectors.
  Expr gather(ArrayRef<Expr> position) const;
  /// Writes the whole units that start at `run`. Where the store packs an outer
  /// axis, they take the codes of several runs.
  void store(const Run &run, function_ref<Expr(const Run &)> getCodes) const;

  /// Where codes cross words: the 32 of the unit at such a position. Those past
  /// the end of the line are unspecified.
  Exprs gatherUnit(ArrayRef<Expr> position) const;

  /// How many values a unit holds along the last axis.
  int64_t getUnitWidth() const { return unitExtents.back(); }

  Pointer data;
  const Scheme &scheme;
  Shape unitExtents;
  Grid units;

private:
  // For codes that cross words.
  Expr findWord(Exprs position, Expr word) const;
  Expr loadFromStream(const Run &run) const;
  void storeToStream(const Run &run, Expr codes) const;
  void storeToOuterStream(const Run &run,
                          function_ref<Expr(const Run &)> getCodes) const;
  Expr gatherFromStream(ArrayRef<Expr> position) const;

  /// Along the packed axis.
  Expr wordCount;
};

/// The scales, zeros and global scale of a quantized tensor.
struct ParameterView {
  /// `buffers` is the storage after the codes.
  ParameterView(Emitter &e, ValueRange buffers, const Scheme &scheme,
                ArrayRef<Expr> extents);
  /// Whose pointers are yet to be set.
  ParameterView(const Scheme &scheme, ArrayRef<Expr> extents)
      : scheme(scheme),
        blocks(extents, scheme.getBlockExtents(extents.size())) {}

  Expr loadGlobal() const;
  /// From the stored form of a scale, and of a zero if the mode has one.
  Parameters decode(Expr scale, Expr zero = {}) const;
  /// Of consecutive blocks.
  Parameters loadBlocks(Expr first, int64_t lanes = 1, Expr count = {}) const;
  /// Of the blocks that a run's elements are in.
  Parameters load(const Run &run) const;

  Pointer scales, zeros, global;
  const Scheme &scheme;
  Grid blocks;
};

/// A whole quantized tensor.
struct QuantizedView {
  QuantizedView(Emitter &e, ValueRange storage, const Scheme &scheme,
                ArrayRef<Expr> extents)
      : codes(e, storage.front(), scheme, extents),
        parameters(e, storage.drop_front(), scheme, extents),
        values(e, scheme) {}

  /// Dequantizes. Lanes that don't exist are unspecified.
  Expr load(const Run &run) const;

  CodeView codes;
  ParameterView parameters;
  ValueCodec values;
};

/// A plain or a quantized tensor that is read as `f32`.
class SourceView {
public:
  /// `scheme` is null for a plain tensor.
  SourceView(Emitter &e, ValueRange buffers, const Scheme *scheme,
             ArrayRef<Expr> extents);

  /// Lanes that don't exist are unspecified.
  Expr load(const Run &run) const {
    return floats ? floats->load(run) : quantized->load(run);
  }
  int64_t getUnitWidth() const {
    return floats ? 1 : quantized->codes.getUnitWidth();
  }
  Pointer &getData() { return floats ? floats->data : quantized->codes.data; }

  /// Exactly one of the two is present.
  std::optional<FloatView> floats;
  std::optional<QuantizedView> quantized;
};

/// The same view, for a kernel that walks it upward. See `Pointer::streaming`.
template <typename View>
View stream(View view) {
  view.data = view.data.streaming();
  return view;
}

/// The code in slot `slots` of each unit, in `i32` lanes.
Expr extractCodes(Expr units, Expr slots, const Scheme &scheme);

/// Code number `at` of a line whose codes cross words, in `i32` lanes. It asks
/// only for words that have a part of the code.
Expr extractFromStream(Expr at, const Scheme &scheme,
                       function_ref<Expr(Expr word)> loadWord);

/// Packs integer lanes of `bits` bits each, the first lowest, into `unit`s.
Expr packFields(Expr codes, unsigned bits, Type unit);

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_CODEC_VIEWS_H
