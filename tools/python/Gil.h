//===- Gil.h - Giving up the GIL, also while Python exits -----------------===//
//
// Once the interpreter is finalizing, it ends any other thread that asks for
// the GIL with `pthread_exit`. That unwinds the stack, and aborts the process
// at the first C++ frame that may not throw.
//
//===----------------------------------------------------------------------===//

#ifndef QNT_TOOLS_PYTHON_GIL_H
#define QNT_TOOLS_PYTHON_GIL_H

#include <Python.h>

namespace mlir::qnt::python {

/// Lets other threads run while it lives. The process doesn't destroy its
/// statics meanwhile, and a thread that Python would end sleeps instead.
class ReleasedGil {
public:
  ReleasedGil();
  ~ReleasedGil();
  ReleasedGil(const ReleasedGil &) = delete;
  ReleasedGil &operator=(const ReleasedGil &) = delete;

  /// Call it once, when the module is imported.
  static void registerHandlers();

private:
  PyThreadState *state;
};

/// `PyObject_Call`, with the same care, since Python code may give up the GIL.
PyObject *callPython(PyObject *callable, PyObject *arguments);

} // namespace mlir::qnt::python

#endif // QNT_TOOLS_PYTHON_GIL_H
