//===- Limits.cpp - Bounds on what users bring ----------------------------===//

#include "Limits.h"

using namespace mlir;
using namespace mlir::qnt;

bool qnt::hasSafeSize(ArrayRef<int64_t> shape) {
  constexpr int64_t room = 1 << 10;
  Shape factors = {room};
  for (int64_t extent : shape)
    factors.push_back(std::max<int64_t>(extent, 1));
  return countElements(factors).has_value();
}

/// The position of the quote that ends a string, which may hold gigabytes.
static size_t findClosingQuote(StringRef text, size_t at) {
  while ((at = text.find('"', at + 1)) != StringRef::npos) {
    StringRef before = text.take_front(at);
    if ((at - before.rtrim('\\').size()) % 2 == 0)
      return at;
  }
  return text.size();
}

Error qnt::checkNesting(StringRef text) {
  constexpr int deepest = 256;
  if (text.starts_with("ML\xEFR"))
    return Error::success();
  int depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    StringRef pair = text.substr(at, 2);
    if (pair[0] == '"')
      at = findClosingQuote(text, at);
    else if (pair == "//")
      at = std::min(text.find('\n', at), text.size());
    else if (pair == "->" || pair == "<=" || pair == ">=")
      ++at;
    else if (StringRef(")]}>").contains(pair[0]))
      depth = std::max(depth - 1, 0);
    else if (StringRef("([{<").contains(pair[0]) && ++depth > deepest)
      return makeError("line {0}: expected brackets that nest at most {1} "
                       "deep; move inner regions into functions",
                       text.take_front(at).count('\n') + 1, deepest);
  }
  return Error::success();
}

Expected<std::unique_ptr<llvm::MemoryBuffer>>
qnt::prepareSource(std::unique_ptr<llvm::MemoryBuffer> source) {
  StringRef text = source->getBuffer();
  if (Error error = checkNesting(text))
    return error;
  if (!text.consume_front("\xEF\xBB\xBF"))
    return source;
  return llvm::MemoryBuffer::getMemBufferCopy(text,
                                              source->getBufferIdentifier());
}
