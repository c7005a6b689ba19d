//===- Profile.h - The time of each kernel --------------------------------===//

#ifndef QNT_TOOLS_QUANT_RUN_PROFILE_H
#define QNT_TOOLS_QUANT_RUN_PROFILE_H

#include "qnt/Format/Support.h"
#include "qnt/Runtime/Runtime.h"
#include "llvm/ADT/MapVector.h"

#include <chrono>

namespace mlir::qnt {

/// Listens to a context's marks for as long as it lives.
class Profile {
public:
  /// On a device it waits for each kernel, so none overlap.
  Profile(qnt_context *context, bool onDevice);
  Profile(const Profile &) = delete;
  ~Profile();

  void endCall();
  /// A table of the means over all calls, the slowest kernel first.
  std::string format() const;

private:
  using Clock = std::chrono::steady_clock;
  struct Entry {
    Clock::duration time = {};
    int64_t runs = 0, bytes = 0;
  };
  /// Ends any kernel that is running, and starts the one of `label`.
  void mark(const char *label, int64_t bytes);

  qnt_context *context;
  bool onDevice;
  int64_t calls = 0;
  llvm::MapVector<const char *, Entry> entries;
  const char *running = nullptr;
  Clock::time_point start;
};

} // namespace mlir::qnt

#endif // QNT_TOOLS_QUANT_RUN_PROFILE_H
