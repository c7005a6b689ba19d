//===- Movement.h - What layout ops do to shapes, blocks and units --------===//

#ifndef QNT_LIB_FORMAT_MOVEMENT_H
#define QNT_LIB_FORMAT_MOVEMENT_H

#include "qnt/Format/Scheme.h"
#include "qnt/Format/Storage.h"

namespace mlir::qnt {

/// Along one axis: `size` elements, `step` apart, from `offset`.
struct Stretch {
  int64_t offset, size, step;
};

/// Refuses a stretch that leaves an axis of `extent` elements.
Error checkStretch(Stretch stretch, int64_t axis, int64_t extent);

/// A layout op as data. Any extent, offset or step may be dynamic.
struct Movement {
  /// The only axis of `select`, `gather` and `concat`.
  int64_t getAxis() const { return axes.front(); }
  /// What `slice` and `flip` take of an axis.
  Stretch getStretch(int64_t axis) const;

  MoveKind kind;
  SmallVector<Shape, 1> sources;
  /// As far as the op's type gives it.
  Shape result;
  Shape indices = {}, axes = {};
  /// Of `slice`.
  SmallVector<Stretch, 4> stretches = {};
  /// Whether dynamic numbers are promised to keep blocks whole.
  bool isAligned = false;
};

/// V11: checks the shapes, and adds to the result's what the operands tell.
Error inferResultShape(Movement &movement);

/// A dynamic number that `aligned` promises to be a multiple of a block.
struct Alignment {
  enum class Of : uint8_t { SourceExtent, ResultExtent, Offset };

  Of of;
  size_t source;
  int64_t axis, multiple;
  /// Added first. A slice that walks back starts at the end of a block.
  int64_t bias = 0;

  std::string describe() const;
};

// The rest take a movement that has been through `inferResultShape`, and a
// scheme for each source.

SmallVector<Alignment> getAlignments(const Movement &movement,
                                     ArrayRef<Scheme> sources,
                                     const Scheme &result);

/// Whether each plane moves as a plain tensor does. That serves super-blocks
/// and codes that cross words, where lines of a static length move whole.
bool movesPlanes(const Movement &movement, ArrayRef<Scheme> sources,
                 const Scheme &result);

/// The scheme with the coarsest level that loses no bit.
Scheme inferScheme(const Movement &movement, ArrayRef<Scheme> sources);

/// V12: `result` holds every value exactly.
Error checkExact(const Movement &movement, ArrayRef<Scheme> sources,
                 const Scheme &result);

/// How the source's position changes along one axis of the result.
struct Walk {
  int64_t axis;
  /// Zero if the position stays.
  int64_t step;
  /// The first position is a multiple of this, or is 0 if this is.
  int64_t alignment = 0;
  /// The walk holds only within aligned stretches of this length, unless 0.
  int64_t span = 0;
};

/// Nothing if the step is irregular or unknown. `source` is null for a plain
/// tensor. The sources of `concat` each count from their own start.
std::optional<Walk> getWalk(const Movement &movement, int64_t axis,
                            const Scheme *source);

/// How a kernel moves codes.
enum class MovePath : uint8_t {
  /// Whole units, as the elements of a plain tensor are moved.
  Units,
  /// Square tiles of fields are transposed in registers.
  Tiles,
  /// Consecutive codes are unpacked and packed again.
  Runs,
  /// Each code is found on its own.
  Codes,
  /// Each unit is the end of one unit of the source and the start of the next.
  Shifts
};

struct MoveChoice {
  MovePath path;
  /// Why the path isn't `Units`.
  std::string reason = "";
};

/// For a machine whose registers have so many `lanes`.
MoveChoice chooseMovePath(const Movement &movement, ArrayRef<Scheme> sources,
                          const Scheme &result, int64_t lanes = 1);

} // namespace mlir::qnt

#endif // QNT_LIB_FORMAT_MOVEMENT_H
