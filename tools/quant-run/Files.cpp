//===- Files.cpp - A function's inputs and outputs as files ---------------===//

#include "Files.h"

#include "Checkpoint/OutputFiles.h"
#include "Checkpoint/TensorFiles.h"
#include "Reference/Buffers.h"
#include "Reference/Ops.h"
#include "mlir/IR/AsmState.h"
#include "mlir/IR/TypeUtilities.h"
#include "qnt/Dialect/IR/Types.h"
#include "qnt/Program/Signature.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qnt;

static Error checkCount(func::FuncOp function, TypeRange types, size_t given,
                        StringRef flag) {
  SmallVector<std::string> wanted;
  for (Type type : types) {
    auto quantized = dyn_cast<QuantizedTensorType>(type);
    if (!(isPassable(type) || isBuffer(type)) ||
        (quantized && quantized.getLayoutAttr()))
      return makeError(
          "@{0} has an {1} of {2}, which no file can hold; "
          "expected scalars, ranked tensors, strided memrefs and !qnt.tensor",
          function.getName(), flag, type);
    for (const StoragePart &part : getStorageParts(type))
      wanted.push_back(llvm::formatv(
          "\n  {0}{1}",
          getTensorType(type.getContext(), part.getSpec(getLogicalShape(type))),
          quantized ? " (" + part.name.str() + ")" : ""));
  }
  if (given == wanted.size())
    return Error::success();
  return makeError("expected {0} --{1} for @{2}, but got {3}{4}{5}",
                   wanted.size(), flag, function.getName(), given,
                   wanted.empty() ? "" : ". In order:", llvm::join(wanted, ""));
}

static Expected<DenseMap<int64_t, Shape>>
parseShapes(func::FuncOp function, ArrayRef<std::string> flags) {
  DenseMap<int64_t, Shape> shapes;
  for (StringRef flag : flags) {
    auto [number, extents] = flag.split('=');
    unsigned index = 0;
    bool isValid = llvm::to_integer(number, index, 10) &&
                   index < function.getNumArguments();
    Shape shape;
    for (StringRef extent : llvm::split(extents, 'x'))
      isValid &= llvm::to_integer(extent, shape.emplace_back(), 10) &&
                 shape.back() >= 0;
    if (!isValid ||
        !mayBeEqual(shape, getLogicalShape(function.getArgumentTypes()[index])))
      return makeError("expected --shape=ARGUMENT=8x203, with an argument's "
                       "number and a shape that suits its type, but got '{0}'",
                       flag);
    shapes[index] = shape;
  }
  return shapes;
}

/// The logical shape, if the first storage tensor shows it.
static Expected<Shape> inferShape(Type type, const HostTensor &first,
                                  size_t argument) {
  Shape shape(getLogicalShape(type));
  if (first.getShape().size() != shape.size() || !getBufferLayout(type).empty())
    return shape;
  StoragePart part = getStorageParts(type).front();
  for (auto [axis, extent] : llvm::enumerate(shape)) {
    if (extent != dynamicExtent)
      continue;
    const StorageExtent &own = part.extents[axis];
    auto findLongest = [&](int64_t count) {
      return count * own.denominator / own.numerator * own.divisor;
    };
    extent = findLongest(first.getShape()[axis]);
    if (own.getGrain() > 1 && extent != 0)
      return makeError(
          "argument {0}: packed codes don't show where axis {1} ends, between "
          "{2} and {3}; give the whole shape with --shape={0}={4}",
          argument, axis, findLongest(first.getShape()[axis] - 1) + 1, extent,
          llvm::join(SmallVector<StringRef>(shape.size(), "EXTENT"), "x"));
  }
  return shape;
}

/// The file holds all the memory that a memref views.
static Error prepareBuffer(HostValue &view, Type type) {
  view.layout = getBufferLayout(type);
  if (llvm::is_contained(view.layout, dynamicExtent) ||
      llvm::is_contained(view.shape, dynamicExtent))
    return makeError(
        "a file doesn't show the layout of {0}; use static strides "
        "and offset, with --shape for dynamic extents, or take a "
        "memref.subview inside the function",
        type);
  if (Error error = reference::checkView(view))
    return error;
  return view.parts[0].clone().moveInto(view.parts[0]);
}

static Expected<HostTensor> takeShare(const HostTensor &whole, Shape share,
                                      IntegerAttr cut, const Ranks &ranks) {
  int64_t axis = cut ? cut.getValue().getSExtValue() : 0;
  if (!cut || share.empty() || whole.getShape().size() != share.size() ||
      whole.getShape()[axis] % ranks.size != 0 ||
      whole.getShape()[axis] / ranks.size != share[axis])
    return whole;
  return whole.slice(axis, ranks.rank * share[axis], share[axis]);
}

Expected<HostValues>
qnt::readInputs(func::FuncOp function, ArrayRef<std::string> sources,
                ArrayRef<std::string> shapeFlags, const Ranks &ranks,
                const std::optional<NamedWeights> &weights) {
  auto isNamed = [&](unsigned index) {
    return weights && getWeightName(function, index);
  };
  SmallVector<Type> given;
  for (auto [index, type] : llvm::enumerate(function.getArgumentTypes()))
    if (!isNamed(index))
      given.push_back(type);
  if (Error error = checkCount(function, given, sources.size(), "input"))
    return error;
  Expected<DenseMap<int64_t, Shape>> shapes = parseShapes(function, shapeFlags);
  if (!shapes)
    return shapes.takeError();

  HostValues inputs;
  for (auto [index, type] : llvm::enumerate(function.getArgumentTypes())) {
    HostValue &input = inputs.emplace_back();
    if (isNamed(index)) {
      if (Error error =
              weights->load(function, index, ranks.rank).moveInto(input))
        return error;
      continue;
    }
    ArrayRef<int64_t> shape = getLogicalShape(type);
    auto cut = function.getArgAttrOfType<IntegerAttr>(
        index, QntDialect::shareAttrName);
    for (const StoragePart &part : getStorageParts(type)) {
      StringRef source = sources.consume_front();
      auto select = [&](const HostTensor &whole) {
        return takeShare(whole, part.getSpec(shape).shape, cut, ranks);
      };
      Expected<HostTensor> tensor =
          getElementTypeOrSelf(type).isInteger(1)
              ? readBooleans(source, select)
              : readTensor(source, part.element, select);
      if (!tensor)
        return makeError("argument {0}: {1}", index,
                         toString(tensor.takeError()));
      if (input.parts.empty() && shapes->contains(index))
        input.shape = shapes->at(index);
      else if (input.parts.empty())
        if (Error error =
                inferShape(type, *tensor, index).moveInto(input.shape))
          return error;
      if (getBufferLayout(type).empty() &&
          tensor->getShape() != ArrayRef(part.getSpec(input.shape).shape))
        return makeError("argument {0}: '{1}': expected {2} of shape {3}, but "
                         "found {4}",
                         index, source, part.name,
                         formatShape(part.getSpec(input.shape).shape),
                         formatShape(tensor->getShape()));
      input.parts.push_back(*tensor);
    }
    if (auto quantized = dyn_cast<QuantizedTensorType>(type))
      input.scheme = quantized.getScheme();
    if (isBuffer(type))
      if (Error error = prepareBuffer(input, type))
        return makeError("argument {0}: {1}", index,
                         toString(std::move(error)));
  }
  return inputs;
}

Error qnt::checkOutputs(func::FuncOp function, ArrayRef<std::string> paths) {
  if (llvm::any_of(function.getResultTypes(), isBuffer))
    return makeError("@{0} returns a memref; return a tensor, or take the "
                     "memref as an argument",
                     function.getName());
  size_t all = 0;
  for (Type type : getOutputTypes(function.getFunctionType()))
    all += isPassable(type) ? getStorageParts(type).size() : 1;
  return checkCount(function, getOutputTypes(function.getFunctionType()),
                    paths.empty() ? all : paths.size(), "output");
}

Error qnt::writeOutputs(func::FuncOp function, ArrayRef<HostValue> outputs,
                        ArrayRef<std::string> paths) {
  OutputFiles files;
  for (auto [type, output] :
       llvm::zip(getOutputTypes(function.getFunctionType()), outputs)) {
    Type element = getElementTypeOrSelf(type);
    for (const HostTensor &tensor : output.parts) {
      StringRef data(tensor.getBytes().data(), tensor.getBytes().size());
      std::string header =
          makeNpyHeader(tensor.getSpec(), element.isUnsignedInteger());
      std::string booleans;
      if (element.isInteger(1)) {
        // Only the lowest bit of each byte is defined.
        header = makeNpyBoolHeader(tensor.getShape());
        for (char byte : data)
          booleans += char(byte & 1);
        data = booleans;
      }
      if (Error error = files.add(paths.consume_front(), {header, data}))
        return error;
    }
  }
  return files.commit();
}

void qnt::printOutputs(func::FuncOp function, ArrayRef<HostValue> outputs) {
  for (auto [type, output] :
       llvm::zip(getOutputTypes(function.getFunctionType()), outputs)) {
    for (const HostTensor &tensor : output.parts) {
      ShapedType printed = getTensorType(type.getContext(), tensor.getSpec());
      if (Type element = getElementTypeOrSelf(type); element.isInteger())
        printed = printed.clone(element);
      AsmState state(type.getContext(),
                     OpPrintingFlags().printLargeElementsAttrWithHex(-1));
      // The raw form of `i1` has eight to a byte.
      ArrayRef<char> bytes = tensor.getBytes();
      DenseElementsAttr values =
          printed.getElementType().isInteger(1)
              ? DenseElementsAttr::get(
                    printed,
                    ArrayRef<bool>(llvm::map_to_vector(
                        bytes, [](char bit) { return bool(bit & 1); })))
              : DenseElementsAttr::getFromRawBuffer(printed, bytes);
      values.print(llvm::outs(), state);
      llvm::outs() << '\n';
    }
  }
}
