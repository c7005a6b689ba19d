//===- FloatModes.h - Arithmetic that ignores the caller's modes ----------===//

#ifndef QNT_LIB_RUNTIME_FLOATMODES_H
#define QNT_LIB_RUNTIME_FLOATMODES_H

#include <cstdint>

namespace qnt_rt {

/// Sets the default floating-point modes for a scope. A host may have turned on
/// flushing of subnormals, which would change results.
class DefaultFloatModes {
public:
  DefaultFloatModes() : saved(read()) {
    if (!isDefault())
      write(defaultModes);
  }
  DefaultFloatModes(const DefaultFloatModes &) = delete;
  DefaultFloatModes &operator=(const DefaultFloatModes &) = delete;
  ~DefaultFloatModes() {
    if (!isDefault())
      write(saved);
  }

private:
#if defined(__x86_64__)
  static constexpr uint64_t defaultModes = 0x1F80, statusFlags = 0x3F;
  static uint64_t read() { return __builtin_ia32_stmxcsr(); }
  static void write(uint64_t modes) { __builtin_ia32_ldmxcsr(modes); }
#elif defined(__aarch64__)
  static constexpr uint64_t defaultModes = 0, statusFlags = 0;
  static uint64_t read() {
    uint64_t modes;
    asm volatile("mrs %0, fpcr" : "=r"(modes));
    return modes;
  }
  static void write(uint64_t modes) {
    asm volatile("msr fpcr, %0" : : "r"(modes));
  }
#else
  static constexpr uint64_t defaultModes = 0, statusFlags = 0;
  static uint64_t read() { return 0; }
  static void write(uint64_t) {}
#endif
  bool isDefault() const { return (saved & ~statusFlags) == defaultModes; }

  uint64_t saved;
};

} // namespace qnt_rt

#endif // QNT_LIB_RUNTIME_FLOATMODES_H
