//===- Buffers.cpp - Strided views of memory that ops write ---------------===//

#include "Buffers.h"

#include "Indexing.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;
using namespace mlir::qnt;
using namespace mlir::qnt::reference;

Shape reference::getLayout(const HostValue &view) {
  if (!view.layout.empty())
    return view.layout;
  Shape layout;
  for (size_t axis : llvm::seq(view.shape.size()))
    layout.push_back(
        countElements(ArrayRef(view.shape).drop_front(axis + 1)).value_or(0));
  layout.push_back(0);
  return layout;
}

Error reference::checkView(const HostValue &view) {
  if (llvm::is_contained(view.shape, 0))
    return Error::success();
  Shape layout = getLayout(view);
  int64_t least = layout.back(), greatest = layout.back();
  for (auto [extent, stride] : llvm::zip(view.shape, layout)) {
    int64_t &end = stride < 0 ? least : greatest;
    end = llvm::checkedMulAdd(extent - 1, stride, end)
              .value_or(stride < 0 ? INT64_MIN : INT64_MAX);
  }
  if (least >= 0 && greatest < view.parts[0].size())
    return Error::success();
  return makeError("expected a buffer with elements {0} to {1}, but found one "
                   "of {2}",
                   least, greatest, view.parts[0].size());
}

Expected<HostValue> reference::subview(const HostValue &view,
                                       ArrayRef<Stretch> stretches,
                                       function_ref<bool(int64_t)> isDropped) {
  Shape layout = getLayout(view);
  HostValue result{{}, std::nullopt, view.parts};
  int64_t offset = layout.back();
  for (auto [axis, stretch] : llvm::enumerate(stretches)) {
    if (Error error = checkStretch(stretch, axis, view.shape[axis]))
      return error;
    offset += stretch.size > 0 ? stretch.offset * layout[axis] : 0;
    if (isDropped(axis))
      continue;
    result.shape.push_back(stretch.size);
    result.layout.push_back(layout[axis] *
                            (stretch.size > 1 ? stretch.step : 1));
  }
  result.layout.push_back(offset);
  return result;
}

void reference::fillView(const HostValue &view, const HostTensor &value) {
  Shape layout = getLayout(view);
  HostTensor memory = view.parts[0];
  forEachPosition(view.shape, [&](ArrayRef<int64_t> position, int64_t) {
    int64_t index = layout.back();
    for (auto [at, stride] : llvm::zip(position, layout))
      index += at * stride;
    memory.setBits(index, value.getBits(0));
  });
}
