//===- PrepackedFile.cpp - Prepacked weights in a file --------------------===//
//
// A file is a header, a record for each entry, and then their buffers, each on
// a multiple of 64 bytes. Keys are fingerprints, which tell other compilers
// and targets apart.
//
//===----------------------------------------------------------------------===//

#include "Prepacked.h"

#include <cerrno>
#include <cstring>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

using namespace qnt::runtime;

namespace {
struct Header {
  char magic[16] = "qnt prepacked\n";
  uint64_t version = 1;
  uint64_t memory = QNT_HOST, records = 0, bytes = 0, checksum = 0;
};

struct Record {
  uint64_t key, offset, bytes;
  int64_t extent;
};
} // namespace

static constexpr uint64_t alignment = 64;
static constexpr const char *remedy =
    "write it again with quant-compile --weights, or with the decoder's save";

static uint64_t align(uint64_t offset) {
  return (offset + alignment - 1) & ~(alignment - 1);
}

/// FNV-1a, by words. Kernels trust the sizes in a record.
static uint64_t addToChecksum(uint64_t sum, const Record &record) {
  for (uint64_t word :
       {record.key, record.offset, record.bytes, uint64_t(record.extent)})
    sum = (sum ^ word) * 0x100000001b3;
  return sum;
}

template <typename Visit>
static uint64_t forEachRecord(const qnt_prepacked *prepacked, Visit visit) {
  uint64_t end = sizeof(Header) + prepacked->count * sizeof(Record);
  for (const Entry *entry = prepacked->entries; entry != prepacked->end();
       ++entry) {
    Record record{entry->key, align(end), entry->buffer.bytes, entry->extent};
    visit(record, entry->buffer, record.offset - end);
    end = record.offset + record.bytes;
  }
  return end;
}

qnt_status qnt_rt_prepacked_write(qnt_context *context,
                                  const qnt_prepacked *prepacked,
                                  int64_t memory, qnt_rt_sink sink,
                                  void *state) {
  Header header;
  header.checksum = header.memory = memory;
  header.records = prepacked->count;
  header.bytes =
      forEachRecord(prepacked, [&](const Record &record, auto &&...) {
        header.checksum = addToChecksum(header.checksum, record);
      });
  sink(state, &header, sizeof(header));
  forEachRecord(prepacked, [&](const Record &record, auto &&...) {
    sink(state, &record, sizeof(record));
  });
  qnt_status status = QNT_OK;
  forEachRecord(
      prepacked, [&](const Record &, const Allocation &buffer, uint64_t gap) {
        const char padding[alignment] = {};
        sink(state, padding, gap);
        if (buffer.memory == QNT_HOST)
          return sink(state, buffer.data, buffer.bytes);
        Allocation copy;
        if (!status)
          status = copy.reset(context, QNT_HOST, buffer.bytes);
        if (!status)
          status = qnt_cuda_copy(context, copy.data, buffer.data, buffer.bytes);
        if (!status)
          sink(state, copy.data, copy.bytes);
        copy.release();
      });
  return status;
}

static qnt_status map(qnt_context *context, const char *path, Slab &file) {
  int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  struct stat status = {};
  bool exists = descriptor >= 0 && fstat(descriptor, &status) == 0;
  bool hasHeader =
      S_ISREG(status.st_mode) && size_t(status.st_size) >= sizeof(Header);
  void *data = hasHeader ? mmap(nullptr, status.st_size, PROT_READ, MAP_SHARED,
                                descriptor, 0)
                         : MAP_FAILED;
  int cause = errno;
  if (descriptor >= 0)
    close(descriptor);
  if (exists && !hasHeader)
    return fail(context, QNT_INVALID_ARGUMENT,
                "'%s' holds no prepacked weights; %s", path, remedy);
  if (data == MAP_FAILED)
    return fail(context, QNT_INVALID_ARGUMENT, "cannot read '%s': %s", path,
                strerror(cause));
  madvise(data, status.st_size, MADV_HUGEPAGE);
  file.memory = {data, size_t(status.st_size)};
  file.isFile = true;
  return QNT_OK;
}

static qnt_status check(qnt_context *context, const char *path,
                        const Allocation &file) {
  const Header expected, *header = static_cast<const Header *>(file.data);
  const auto *records = reinterpret_cast<const Record *>(header + 1);
  auto refuse = [&](const char *reason) {
    return fail(context, QNT_INVALID_ARGUMENT, "'%s' %s; %s", path, reason,
                remedy);
  };
  if (std::memcmp(header->magic, expected.magic, sizeof(expected.magic)) != 0)
    return refuse("holds no prepacked weights");
  if (header->version != expected.version)
    return refuse("was prepacked by another version of quant-mlir");
  bool isWhole =
      header->bytes == file.bytes && header->memory <= QNT_CUDA &&
      header->records <= (file.bytes - sizeof(Header)) / sizeof(Record);
  uint64_t checksum = header->memory;
  for (uint64_t index = 0; isWhole && index < header->records; ++index) {
    const Record &record = records[index];
    checksum = addToChecksum(checksum, record);
    isWhole = record.offset <= file.bytes && record.offset % alignment == 0 &&
              record.bytes <= file.bytes - record.offset;
  }
  return isWhole && checksum == header->checksum
             ? QNT_OK
             : refuse("is cut short or damaged");
}

static qnt_status add(qnt_context *context, qnt_prepacked *prepacked,
                      Slab &file, qnt_memory memory, const Record &record) {
  char *data = static_cast<char *>(file.memory.data) + record.offset;
  Entry entry{record.key, {}, record.extent};
  if (memory == QNT_HOST) {
    entry.buffer = {data, record.bytes};
    entry.slab = &file;
    ++file.users;
  } else if (record.bytes) {
    qnt_status status = entry.buffer.reset(context, memory, record.bytes);
    if (!status)
      status = qnt_cuda_copy(context, entry.buffer.data, data, record.bytes);
    if (status) {
      entry.release();
      return status;
    }
  }
  return store(context, prepacked, entry);
}

qnt_status qnt_prepacked_load(qnt_context *context, qnt_prepacked *prepacked,
                              const char *path) {
  if (!prepacked)
    return failOnNullWeights(context);
  auto *file = create<Slab>();
  if (!file)
    return fail(context, QNT_OUT_OF_MEMORY, "cannot grow prepacked weights");
  qnt_status status = map(context, path, *file);
  if (!status)
    status = check(context, path, file->memory);
  const auto *header = static_cast<const Header *>(file->memory.data);
  for (uint64_t index = 0; !status && index < header->records; ++index)
    status = add(context, prepacked, *file, qnt_memory(header->memory),
                 reinterpret_cast<const Record *>(header + 1)[index]);
  file->leave();
  return status;
}
