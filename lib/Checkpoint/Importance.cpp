//===- Importance.cpp - llama.cpp's importance files ----------------------===//

#include "Importance.h"

#include "Formats.h"
#include "Reference/Numbers.h"
#include "llvm/Support/DataExtractor.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qnt;

Error Importance::readGguf(const std::shared_ptr<InputFile> &input) {
  Expected<Checkpoint> file = qnt::readGguf(input);
  if (!file)
    return file.takeError();
  for (const Entry &entry : file->entries) {
    StringRef name = entry.name;
    if (!name.consume_back(".in_sum2") || entry.format != "F32" ||
        !entry.refusal.empty())
      continue;
    Expected<HostValue> sums = entry.load();
    if (!sums)
      return sums.takeError();
    // Their counts would only scale each expert's, which changes no choice.
    std::vector<float> &own = means[name];
    for (int64_t i = 0; i < sums->parts[0].size(); ++i)
      own.push_back(float(reference::getFloat(sums->parts[0], i)));
  }
  return Error::success();
}

void Importance::readOlder(StringRef bytes) {
  llvm::DataExtractor data(bytes, /*IsLittleEndian=*/true, 8);
  llvm::DataExtractor::Cursor cursor(0);
  for (uint32_t count = data.getU32(cursor); count > 0 && cursor; --count) {
    std::vector<float> &own = means[data.getBytes(cursor, data.getU32(cursor))];
    // The number of calls.
    data.skip(cursor, sizeof(uint32_t));
    StringRef sums =
        data.getBytes(cursor, uint64_t(data.getU32(cursor)) * sizeof(float));
    own.resize(sums.size() / sizeof(float));
    llvm::copy(sums, reinterpret_cast<char *>(own.data()));
  }
  if (errorToBool(cursor.takeError()))
    means.clear();
}

Expected<Importance> Importance::read(const std::shared_ptr<InputFile> &file) {
  Importance importance;
  StringRef bytes = file->getBytes();
  if (!bytes.starts_with("GGUF"))
    importance.readOlder(bytes);
  else if (Error error = importance.readGguf(file))
    return error;
  if (importance.means.empty())
    return file->blame(makeError("expected a whole importance file, as "
                                 "llama-imatrix writes it"));
  for (const auto &[name, own] : importance.means)
    if (llvm::any_of(own, [](float x) { return !std::isfinite(x) || x < 0; }))
      return file->blame(
          makeError("the importance of '{0}' is negative or not finite; run "
                    "llama-imatrix again, on a model of f32 or bf16",
                    escapeName(name)));
  return importance;
}

Expected<HostTensor> Importance::get(const Entry &weight) const {
  ArrayRef<float> own = means.at(weight.name);
  Shape shape = weight.shape;
  int64_t sizeK = shape.back();
  shape.end()[-2] = 1;
  if (int64_t(own.size()) == sizeK)
    shape = {sizeK};
  if (countElements(shape) != int64_t(own.size()))
    return makeError(
        "the importance file has {0} values for '{1}', whose shape "
        "is {2}; use the file that was made for this model",
        own.size(), escapeName(weight.name), formatShape(weight.shape));
  Expected<HostTensor> result = HostTensor::create({shape, ElementKind::F32});
  // The greatest becomes 1, so no sum overflows. An expert that no sample
  // reached has equal weights.
  for (int64_t first = 0; result && first < result->size(); first += sizeK) {
    float greatest = *llvm::max_element(own.slice(first, sizeK));
    for (int64_t i = first; i < first + sizeK; ++i)
      result->setBits(
          i, llvm::bit_cast<uint32_t>(greatest > 0 ? own[i] / greatest : 1));
  }
  return result;
}
