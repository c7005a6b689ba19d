//===- Context.h - The state behind a qnt_context -------------------------===//
//
// The runtime uses nothing from the C++ library that needs linking, so that a C
// compiler can link it.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_LIB_RUNTIME_CONTEXT_H
#define QNT_LIB_RUNTIME_CONTEXT_H

#include "FloatModes.h"
#include "Internal.h"
#include "Memory.h"
#include "ThreadPool.h"

#include <optional>

namespace qnt::runtime {

/// Null until a call needs it. The host's has the default `owner`.
Scratch *findScratch(qnt_context *context, CudaContextId owner);

/// Fails if a kernel found a bad index.
qnt_status reportFault(qnt_context *context, const qnt_rt_bad_index &found);

/// Records a message in the context and returns `status`.
[[gnu::format(printf, 3, 4)]] qnt_status
fail(qnt_context *context, qnt_status status, const char *format, ...);

} // namespace qnt::runtime

struct qnt_context {
  qnt::runtime::ThreadPool pool;
  int threads = 1;
  void *stream = nullptr;
  bool usedDevice = false;
  /// Whether the next kernel must start after all earlier work has ended.
  bool mustWait = false;
  /// Lists of what is in use, and of workspaces that only graphs still hold.
  qnt::runtime::Scratch *scratch = nullptr, *retired = nullptr;
  std::optional<qnt_rt::DefaultFloatModes> floatModes;
  qnt_rt_profiler profiler = nullptr;
  void *profilerState = nullptr;
  char error[1024] = "";
};

#endif // QNT_LIB_RUNTIME_CONTEXT_H
