//===- ThreadPool.cpp - Threads that are kept between calls ---------------===//

#include "ThreadPool.h"

#include "qnt/Runtime/FloatModes.h"

#include <sched.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

using namespace qnt::runtime;

/// One step of a busy wait. Yielding lets more threads than cores take turns.
static void relax(int64_t spins) {
  if (spins % 256 == 255) {
    sched_yield();
    return;
  }
#if defined(__x86_64__)
  _mm_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

void ThreadPool::resize(int threads) {
  if (threads == requestedThreads)
    return;
  requestedThreads = threads;
  stopping = true;
  wakeSleepers();
  while (workerCount > 0)
    pthread_join(workers[--workerCount], nullptr);
  stopping = false;

  auto start = [](void *pool) -> void * {
    static_cast<ThreadPool *>(pool)->work();
    return nullptr;
  };
  while (workerCount + 1 < threads && workerCount < maxThreads &&
         pthread_create(&workers[workerCount], nullptr, start, this) == 0)
    ++workerCount;
}

void ThreadPool::run(qnt_rt_task task, void *taskClosure, int64_t tasks) {
  DefaultFloatModes modes;
  if (tasks <= 1) {
    if (tasks == 1)
      task(taskClosure, 0);
    return;
  }
  body = task;
  closure = taskClosure;
  taskCount = tasks;
  int64_t goal = finished.load(std::memory_order_relaxed) + tasks - 1;
  unclaimed = tasks - 1;
  if (sleepers > 0)
    wakeSleepers();
  task(taskClosure, 0);
  runUnclaimedTasks();
  for (int64_t spins = 0; finished.load(std::memory_order_acquire) != goal;)
    relax(spins++);
}

void ThreadPool::runUnclaimedTasks() {
  // The job is read only after a claim, which keeps the caller from leaving it.
  for (int64_t left = unclaimed; left > 0;) {
    if (!unclaimed.compare_exchange_weak(left, left - 1))
      continue;
    body(closure, taskCount - left);
    finished.fetch_add(1, std::memory_order_release);
    left = unclaimed;
  }
}

void ThreadPool::work() {
  DefaultFloatModes modes;
  while (!stopping) {
    runUnclaimedTasks();
    waitForTasks();
  }
}

void ThreadPool::waitForTasks() {
  // Some hundred microseconds, which spans the gaps between a model's layers.
  constexpr int spinsBeforeSleep = 1 << 14;
  auto isWanted = [&] { return unclaimed > 0 || stopping; };
  for (int spins = 0; spins < spinsBeforeSleep; ++spins) {
    if (isWanted())
      return;
    relax(spins);
  }
  pthread_mutex_lock(&mutex);
  ++sleepers;
  if (!isWanted())
    pthread_cond_wait(&wakeUp, &mutex);
  --sleepers;
  pthread_mutex_unlock(&mutex);
}

void ThreadPool::wakeSleepers() {
  pthread_mutex_lock(&mutex);
  pthread_cond_broadcast(&wakeUp);
  pthread_mutex_unlock(&mutex);
}
