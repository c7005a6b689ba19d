// A stand-in for libnccl.so.2, which only writes down its calls.

#include <stdio.h>
#include <string.h>
#include <unistd.h>

/// What a test may read and set. `launches` is the stand-in driver's.
char calls[1 << 12];
int refuses;
extern int launches[2];

struct Id {
  char text[128];
};

static char *findEnd(void) { return calls + strlen(calls); }

const char *ncclGetErrorString(int result) { return "unhandled system error"; }

int ncclGetUniqueId(struct Id *id) {
  sprintf(id->text, "%d", getpid());
  return refuses;
}

int ncclCommInitRank(void **communicator, int ranks, struct Id id, int rank) {
  sprintf(findEnd(), "rank %d of %d with %s\n", rank, ranks, id.text);
  *communicator = calls;
  return 0;
}

int ncclAllReduce(const void *from, void *to, size_t count, int type,
                  int reduction, void *communicator, void *stream) {
  sprintf(findEnd(), "%zu of type %d by %d on %zu after %d\n", count, type,
          reduction, (size_t)stream, launches[0]);
  return communicator != calls;
}
