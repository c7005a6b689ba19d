//===- Search.h - Reductions that few terms change ------------------------===//

#ifndef QNT_LIB_KERNEL_OPS_MAP_SEARCH_H
#define QNT_LIB_KERNEL_OPS_MAP_SEARCH_H

#include "Body.h"

namespace mlir::qnt {

/// Runs a reduction whose body only chooses between its outputs and each term,
/// as an argmax does. The results are those of taking the terms in order.
class Search {
public:
  /// The block's first `outputs` arguments are carried from term to term.
  static bool applies(Block &block, size_t outputs);
  Search(Emitter &e, const Body &body, Block &block, size_t outputs);

  /// Takes the terms of a line, which lies along the last loop.
  Exprs alongLine(const Exprs &position, Expr length, int64_t lanes,
                  const Exprs &initial) const;
  /// Takes the terms along the last loop, for a run of outputs along `axis`.
  Exprs downColumns(const Run &run, size_t axis, Expr length,
                    const Exprs &initial) const;

private:
  Exprs skipRuns(Exprs position, Expr end, int64_t lanes,
                 const Exprs &initial) const;
  Exprs jumpToExtreme(const Exprs &position, Expr length, int64_t lanes,
                      const Exprs &initial) const;

  Emitter &e;
  const Body &body;
  /// If the outputs are those of the first extreme term: that term's value, and
  /// whether it is the greatest.
  Value key;
  bool findsGreatest = false;
};

} // namespace mlir::qnt

#endif // QNT_LIB_KERNEL_OPS_MAP_SEARCH_H
