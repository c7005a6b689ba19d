//===- Prepacked.h - The entries of a qnt_prepacked -----------------------===//

#ifndef QNT_LIB_RUNTIME_PREPACKED_H
#define QNT_LIB_RUNTIME_PREPACKED_H

#include "Context.h"

#include <algorithm>
#include <sys/mman.h>

namespace qnt::runtime {

/// Host memory that entries share: a mapped file, or room for small weights,
/// which would otherwise lie on small pages or waste the ends of huge ones.
struct Slab {
  static constexpr size_t bytes = size_t(32) << 20;

  /// The last user frees it.
  void leave() {
    if (--users > 0)
      return;
    if (isFile)
      munmap(memory.data, memory.bytes);
    else
      memory.release();
    destroy(this);
  }

  Allocation memory;
  size_t taken = 0, users = 1;
  bool isFile = false;
};

struct Entry {
  void release() { slab ? slab->leave() : buffer.release(); }

  uint64_t key;
  Allocation buffer;
  int64_t extent;
  /// What the buffer is a part of, if anything.
  Slab *slab = nullptr;
};

/// Takes over `fresh`'s buffer, and frees that of any entry that it replaces.
qnt_status store(qnt_context *context, qnt_prepacked *prepacked, Entry fresh);
qnt_status failOnNullWeights(qnt_context *context);

} // namespace qnt::runtime

/// Entries sorted by key.
struct qnt_prepacked {
  using Entry = qnt::runtime::Entry;

  Entry *entries = nullptr;
  size_t count = 0;
  /// The one that has room left.
  qnt::runtime::Slab *slab = nullptr;

  Entry *end() const { return entries + count; }
  Entry *lowerBound(uint64_t key) const {
    return std::partition_point(entries, end(),
                                [&](const Entry &e) { return e.key < key; });
  }
  Entry *find(uint64_t key) const {
    Entry *entry = lowerBound(key);
    return entry != end() && entry->key == key ? entry : nullptr;
  }
};

#endif // QNT_LIB_RUNTIME_PREPACKED_H
