//===- Attention.cpp - Attention, one query at a time ---------------------===//

#include "Format/Rules.h"
#include "Format/ShapeRules.h"
#include "Indexing.h"
#include "Ops.h"
#include "llvm/ADT/Sequence.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qnt;
using namespace mlir::qnt::reference;

namespace {
/// The operands, with keys and values as `f32`.
struct Attention {
  /// Of a query, by its position `[b, h, t]`. A hidden key scores -inf.
  std::vector<double> score(ArrayRef<int64_t> query) const;
  std::vector<double> attend(ArrayRef<int64_t> query) const;
  /// The keys or the values of the query's group.
  const float *findGroup(const HostTensor &all, ArrayRef<int64_t> query) const;

  HostTensor queries, keys, values;
  const AttentionOptions &options;
};
} // namespace

const float *Attention::findGroup(const HostTensor &all,
                                  ArrayRef<int64_t> query) const {
  ArrayRef<int64_t> shape = all.getShape();
  int64_t group = query[1] / (queries.getShape()[1] / shape[1]);
  return reinterpret_cast<const float *>(all.getBytes().data()) +
         (query[0] * shape[1] + group) * shape[2] * shape[3];
}

/// The element that a position gets of a tensor that is broadcast.
static int64_t findBroadcast(const HostTensor &tensor,
                             ArrayRef<int64_t> position) {
  ArrayRef<int64_t> shape = tensor.getShape();
  int64_t index = 0;
  for (auto [at, extent] : llvm::zip(position.take_back(shape.size()), shape))
    index = index * extent + (extent == 1 ? 0 : at);
  return index;
}

std::vector<double> Attention::score(ArrayRef<int64_t> query) const {
  int64_t count = queries.getShape()[2], width = queries.getShape()[3];
  int64_t capacity = keys.getShape()[2];
  int64_t length = options.lengths ? options.lengths->getInteger(findBroadcast(
                                         *options.lengths, query[0]))
                                   : capacity;
  // How far the query is past key 0. A lenient length may be anything.
  int64_t place = std::max(length, -capacity) - (count - query[2]);
  double scale =
      options.scale.value_or(1 / std::sqrt(std::max<double>(width, 1)));
  const float *key = findGroup(keys, query);
  const float *row = reinterpret_cast<const float *>(queries.getBytes().data());
  row += ((query[0] * queries.getShape()[1] + query[1]) * count + query[2]) *
         width;

  std::vector<double> scores(capacity, -INFINITY);
  for (int64_t s = 0; s < std::min(length, capacity); ++s) {
    if (options.isCausal &&
        (s > place || place - s >= options.window.value_or(INT64_MAX)))
      continue;
    double sum = 0, bias = 0;
    if (const std::optional<HostTensor> &mask = options.mask) {
      int64_t index = findBroadcast(*mask, {query[0], query[1], query[2], s});
      bias = getInfo(mask->getElement()).format ? getFloat(*mask, index)
             : mask->getBits(index) & 1         ? 0
                                                : -INFINITY;
    }
    if (bias == -INFINITY)
      continue;
    for (int64_t d = 0; d < width; ++d)
      sum += double(row[d]) * key[s * width + d];
    sum *= scale;
    if (options.softcap)
      sum = *options.softcap * std::tanh(sum / *options.softcap);
    scores[s] = sum + bias;
  }
  return scores;
}

std::vector<double> Attention::attend(ArrayRef<int64_t> query) const {
  std::vector<double> scores = score(query);
  std::vector<double> sums(values.getShape()[3], 0);
  double sink = options.sinks ? getFloat(*options.sinks, query[1]) : -INFINITY;
  if (llvm::all_of(scores, [](double s) { return s == -INFINITY; })) {
    if (options.unseen == Unseen::Zeros)
      return sums;
    llvm::fill(scores, options.unseen == Unseen::Nan ? NAN : 0);
    sink = -INFINITY;
  }
  double peak = sink;
  for (double s : scores)
    peak = std::fmax(peak, s);
  double total = std::exp(sink - peak);
  for (double s : scores)
    total += std::exp(s - peak);
  const float *value = findGroup(values, query);
  for (auto [key, s] : llvm::enumerate(scores)) {
    if (s == -INFINITY)
      continue;
    double share = std::exp(s - peak) / total;
    for (auto [column, sum] : llvm::enumerate(sums))
      sum += share * value[key * sums.size() + column];
  }
  return sums;
}

static Error checkLengths(const AttentionOptions &options, int64_t capacity) {
  if (!options.lengths || options.isLenient)
    return Error::success();
  for (int64_t entry : llvm::seq(options.lengths->size()))
    if (int64_t length = options.lengths->getInteger(entry);
        length < 0 || length > capacity)
      return makeError(
          "length {0} is out of range; expected 0 <= length <= {1}", length,
          capacity);
  return Error::success();
}

Expected<HostTensor> reference::attention(const HostTensor &queries,
                                          const HostValue &keys,
                                          const HostValue &values,
                                          const AttentionOptions &options,
                                          ElementKind element) {
  auto getShape = [](const std::optional<HostTensor> &tensor) {
    return tensor ? Shape(tensor->getShape()) : Shape();
  };
  Expected<Shape> shape = inferAttentionShape(
      {getShape(queries), keys.shape, values.shape, getShape(options.lengths),
       getShape(options.mask), getShape(options.sinks)});
  if (!shape)
    return shape.takeError();
  if (Error error = checkLengths(options, keys.shape[2]))
    return error;
  SmallVector<HostTensor, 3> floats;
  for (const HostValue &operand : {HostValue::plain(queries), keys, values}) {
    Expected<HostTensor> converted = toF32(operand);
    if (!converted)
      return converted;
    floats.push_back(*converted);
  }
  Expected<HostTensor> result = HostTensor::create({*shape, element});
  if (!result)
    return result;
  Attention attention{floats[0], floats[1], floats[2], options};
  int64_t next = 0;
  forEachPosition(ArrayRef(*shape).drop_back(),
                  [&](ArrayRef<int64_t> query, int64_t) {
                    for (double sum : attention.attend(query))
                      result->setBits(next++, castFloat(sum, element));
                  });
  return result;
}
