//===- Gil.cpp - Giving up the GIL, also while Python exits ---------------===//

#include "Gil.h"

#include <atomic>
#include <pthread.h>
#include <unistd.h>

using namespace mlir::qnt;
using namespace mlir::qnt::python;

/// The threads that are in our code without the GIL.
static std::atomic<int> busyThreads = 0;

/// `call` is C, so only the unwinding of `pthread_exit` reaches the handler.
/// Sleeping there is what Python itself does from 3.14 on.
template <typename Call>
static auto sleepIfEnded(Call call) {
  try {
    return call();
  } catch (...) {
    while (true)
      pause();
  }
}

ReleasedGil::ReleasedGil() {
  ++busyThreads;
  state = PyEval_SaveThread();
}

ReleasedGil::~ReleasedGil() {
  --busyThreads;
  sleepIfEnded([&] { PyEval_RestoreThread(state); });
}

void ReleasedGil::registerHandlers() {
  // By now no thread can start another call. One that is still compiling needs
  // LLVM's statics, which `exit` destroys next.
  Py_AtExit([] {
    while (busyThreads > 0)
      usleep(1000);
  });
  pthread_atfork(nullptr, nullptr, [] { busyThreads = 0; });
}

PyObject *python::callPython(PyObject *callable, PyObject *arguments) {
  return sleepIfEnded(
      [&] { return PyObject_Call(callable, arguments, nullptr); });
}
