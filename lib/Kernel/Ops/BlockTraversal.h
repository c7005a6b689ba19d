//===- BlockTraversal.h - Summarizing every block of a tensor -------------===//

#ifndef QNT_LIB_KERNEL_OPS_BLOCKTRAVERSAL_H
#define QNT_LIB_KERNEL_OPS_BLOCKTRAVERSAL_H

#include "Kernel/Codec/Calibration.h"
#include "Schedule.h"

namespace mlir::qnt {

/// Whether blocks of `width` elements are summarized side by side, a block in
/// each of `lanes` lanes.
bool formsGroups(int64_t width, int64_t lanes, Calibration calibration);

/// Why calibrating and encoding must each read the source from memory. Empty if
/// one pass does both. Finding a global scale takes another.
StringRef findWhyTwoPasses(const Scheme &scheme, int64_t rank, int64_t lanes,
                           Calibration calibration);

/// A run's values, and their parameters unless those must be read from memory.
using RunReader = function_ref<std::pair<Expr, Parameters>(const Run &)>;

/// What to do with the blocks once they are summarized.
struct BlockVisitor {
  /// Takes `count` consecutive blocks from number `first`, one in each lane.
  /// Returns their parameters if runs are visited too.
  std::function<Parameters(IdealBlock, Expr first, Expr count)> onBlocks;
  /// If set, takes each run of blocks just visited, while it is in the cache.
  /// `findWhyTwoPasses` says when it can be.
  std::function<void(const Run &, RunReader)> onRun;
  /// Runs start on multiples of this.
  int64_t runMultiple = 1;
};

/// Picks a loop nest that keeps vectors full for the blocks' shape.
class BlockTraversal {
public:
  BlockTraversal(Schedule &schedule, const FloatView &source, Grid blocks,
                 const Calibrator &calibrator);

  void visit(const BlockVisitor &visitor);

private:
  enum class Strategy : uint8_t {
    /// Blocks are one column wide, so lanes are neighboring blocks.
    Columns,
    /// Blocks are a few vectors of one line, and are reduced side by side.
    Groups,
    /// One team takes each block.
    Blocks,
    /// Blocks are large, so teams take pieces and a second kernel joins them.
    Pieces
  };

  /// A block as `rows` stretches of `width` elements that are contiguous.
  struct Block {
    Exprs origin, extents;
    Expr rows, width;
  };

  Strategy chooseStrategy() const;
  bool areWithinLines() const;
  Block getBlock(Exprs origin) const;
  Block getLargestBlock() const;
  Pointer locate(const Block &block, Expr row, Expr column) const;
  /// `place` grows with the order of a block's elements, and breaks ties.
  Exprs summarize(Pointer data, Expr place, int64_t lanes, Expr count) const;

  int64_t getLanes() const;
  Expr countPieces(const Block &block) const;
  Exprs summarizePieces(const Block &block, Expr first, Expr end,
                        const Team &team) const;
  Exprs sumPiece(const Block &block, Expr piece, const Team &team) const;
  Exprs sumStretch(Expr first, Expr end,
                   function_ref<Exprs(Expr)> getPiece) const;
  SmallVector<Pointer, 2> allocateSummaries(Expr count);
  void joinStretches(SmallVector<Pointer, 2> &partials, Expr &pieces);
  Exprs joinInOrder(ArrayRef<Pointer> partials, Expr count,
                    const Team &team) const;
  Exprs summarizeAcrossLanes(Expr stored, Expr place, Expr count) const;
  Exprs summarizeGroup(const Run &group) const;
  Exprs reduce(Exprs summary, const Team &team) const;
  int64_t getTeamSize(Expr items, Expr elements) const;

  void visitColumns(const BlockVisitor &visitor);
  void visitGroups(const BlockVisitor &visitor);
  void visitBlocks(const BlockVisitor &visitor);
  void visitRunsOfBlock(const BlockVisitor &visitor, const Block &block,
                        const Team &team, Parameters parameters);
  int64_t countHeldRuns(const BlockVisitor &visitor, int64_t teamSize) const;
  void visitHeldBlock(const BlockVisitor &visitor, Expr index,
                      const Team &team);
  void visitPieces(const BlockVisitor &visitor);

  Schedule &schedule;
  Emitter &e;
  const FloatView &source;
  /// The source in the pass that prefetches it. That is the visit of runs if
  /// there is one, whose arithmetic hides the wait.
  FloatView summarized, visited;
  Grid blocks;
  const Calibrator &calibrator;
  /// The axes from this one on are contiguous within a block.
  size_t firstInnerAxis;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_OPS_BLOCKTRAVERSAL_H
