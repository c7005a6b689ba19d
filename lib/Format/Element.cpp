//===- Element.cpp - The element types of plain tensors -------------------===//

#include "qnt/Format/Element.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qnt;

uint64_t FloatFormat::getLargestBits() const {
  uint64_t allOnes = getSignBit() - 1;
  if (specials == Specials::Ieee)
    return allOnes - (uint64_t(1) << mantissaBits);
  return specials == Specials::NanOnly ? allOnes - 1 : allOnes;
}

int FloatFormat::getMaxExponent() const {
  return int(getLargestBits() >> mantissaBits) - getBias();
}

double FloatFormat::getLargest() const {
  uint64_t one = uint64_t(1) << mantissaBits;
  return std::ldexp(double(one + getLargestBits() % one),
                    getMaxExponent() - int(mantissaBits));
}

uint64_t FloatFormat::getNanBits() const {
  if (specials == Specials::Ieee)
    return getLargestBits() + 1 + (uint64_t(1) << (mantissaBits - 1));
  return specials == Specials::NanOnly ? getSignBit() - 1 : 0;
}

ArrayRef<ElementInfo> qnt::getElementInfos() {
  using E = ElementKind;
  using S = FloatFormat::Specials;
  static constexpr ElementInfo infos[] = {
      {E::I8, "i8", 1, std::nullopt},
      {E::I16, "i16", 2, std::nullopt},
      {E::I32, "i32", 4, std::nullopt},
      {E::I64, "i64", 8, std::nullopt},
      {E::F16, "f16", 2, FloatFormat{5, 10, S::Ieee}},
      {E::BF16, "bf16", 2, FloatFormat{8, 7, S::Ieee}},
      {E::F32, "f32", 4, FloatFormat{8, 23, S::Ieee}},
      {E::F64, "f64", 8, FloatFormat{11, 52, S::Ieee}},
      {E::F8E5M2, "f8E5M2", 1, FloatFormat{5, 2, S::Ieee}},
      {E::F8E4M3FN, "f8E4M3FN", 1, FloatFormat{4, 3, S::NanOnly}},
      {E::F8E8M0FNU, "f8E8M0FNU", 1, FloatFormat{8, 0, S::NanOnly}},
      {E::F6E2M3FN, "f6E2M3FN", 1, FloatFormat{2, 3, S::None}},
      {E::F6E3M2FN, "f6E3M2FN", 1, FloatFormat{3, 2, S::None}},
      {E::F4E2M1FN, "f4E2M1FN", 1, FloatFormat{2, 1, S::None}}};
  return infos;
}

const FloatFormat &qnt::getFloatFormat(ElementKind kind) {
  const std::optional<FloatFormat> &format = getInfo(kind).format;
  assert(format && "expected a float");
  return *format;
}
