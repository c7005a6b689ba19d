//===- Donation.cpp - Arguments that hold a result ------------------------===//

#include "Donation.h"
#include "qnt/Dialect/IR/Ops.h"

using namespace mlir;
using namespace mlir::qnt;

/// The result that an argument's attribute names.
static Expected<unsigned> readDonation(FunctionOpInterface function,
                                       unsigned argument, StringRef name) {
  auto number = function.getArgAttrOfType<IntegerAttr>(argument, name);
  if (!number || number.getValue().uge(function.getNumResults()))
    return makeError("expected the number of one of the {0} results",
                     function.getNumResults());
  auto result = unsigned(number.getValue().getZExtValue());
  Type type = function.getArgumentTypes()[argument];
  if (!isa<RankedTensorType, QuantizedTensorType>(type) ||
      type != function.getResultTypes()[result])
    return makeError("it is {0}, and result {1} is {2}; expected tensors of "
                     "one type",
                     type, result, function.getResultTypes()[result]);
  if (function.getArgAttr(argument, QntDialect::weightAttrName))
    return makeError("a weight never changes; drop {0}", "qnt.weight");
  return result;
}

SmallVector<std::optional<unsigned>>
qnt::findDonors(FunctionOpInterface function) {
  SmallVector<std::optional<unsigned>> donors(function.getNumResults());
  llvm::BitVector isTaken(function.getNumArguments());
  for (StringRef name : donationAttrNames) {
    for (unsigned argument : llvm::seq(function.getNumArguments())) {
      if (isTaken[argument] || !function.getArgAttr(argument, name))
        continue;
      std::optional<unsigned> result =
          expectedToOptional(readDonation(function, argument, name));
      if (result && !donors[*result]) {
        donors[*result] = argument;
        isTaken.set(argument);
      }
    }
  }
  return donors;
}

bool qnt::isDonated(BlockArgument argument) {
  auto function =
      dyn_cast<FunctionOpInterface>(argument.getOwner()->getParentOp());
  return function &&
         llvm::is_contained(findDonors(function), argument.getArgNumber());
}

LogicalResult qnt::verifyDonation(FunctionOpInterface function,
                                  unsigned argument) {
  StringRef name = QntDialect::donateAttrName;
  auto refuse = [&] {
    return function.emitOpError("can't donate argument ") << argument << ": ";
  };
  Expected<unsigned> result = readDonation(function, argument, name);
  if (!result)
    return refuse() << toString(result.takeError()) << " [V15]";
  for (unsigned other : llvm::seq(argument))
    if (auto number = function.getArgAttrOfType<IntegerAttr>(other, name);
        number && number.getValue() == *result)
      return refuse() << "result " << *result << " lives in argument " << other
                      << "; name another result [V15]";
  return success();
}
