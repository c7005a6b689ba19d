//===- Peers.cpp - Hand-written kernels, loaded at run time ---------------===//

#include "Harness.h"

#include <dlfcn.h>

using namespace mlir;
using namespace mlir::qnt;

Expected<PeerLibrary> PeerLibrary::open(const std::string &path) {
  PeerLibrary library;
  library.path = path;
  library.handle = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (!library.handle)
    return makeError("can't load a peer: {0}", dlerror());
  return library;
}

bool PeerLibrary::has(const char *name) const { return dlsym(handle, name); }

void *PeerLibrary::find(const char *name) const {
  if (!has(name))
    orExit(makeError("'{0}' has no {1}; use a newer version", path, name));
  return dlsym(handle, name);
}
