//===- ThreadPool.h - Threads that are kept between calls -----------------===//

#ifndef QNT_LIB_RUNTIME_THREADPOOL_H
#define QNT_LIB_RUNTIME_THREADPOOL_H

#include "Internal.h"

#include <atomic>
#include <pthread.h>

namespace qnt::runtime {

/// Runs numbered tasks for one caller at a time. The caller works too, and
/// takes whatever no worker has claimed, so a worker that is asleep or has no
/// core delays nothing.
class ThreadPool {
public:
  static constexpr int maxThreads = 1024;

  ~ThreadPool() { resize(1); }

  /// Keeps `threads - 1` workers, or as many as the system will start.
  void resize(int threads);
  void run(qnt_rt_task task, void *taskClosure, int64_t tasks);
  /// Makes the other threads of a team the workers, while `job` runs.
  void borrow(qnt_rt_team team, int threads, void (*job)(void *), void *data);

private:
  void forgetParentsWorkers();
  void startWorkers(int count);
  void work();
  void waitForTasks();
  void runUnclaimedTasks();
  void wakeSleepers();

  // One cache line carries a job to the workers, and another carries it back.
  alignas(64) std::atomic<int64_t> unclaimed{0};
  qnt_rt_task body = nullptr;
  void *closure = nullptr;
  int64_t taskCount = 0;
  std::atomic<bool> stopping{false};
  alignas(64) std::atomic<int64_t> finished{0};

  alignas(64) std::atomic<int> sleepers{0};
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t wakeUp = PTHREAD_COND_INITIALIZER;
  int requestedThreads = 1;
  int workerCount = 0;
  /// How many forks led to the process that the workers are in.
  unsigned generation = 0;
  pthread_t workers[maxThreads] = {};
};

} // namespace qnt::runtime

#endif // QNT_LIB_RUNTIME_THREADPOOL_H
