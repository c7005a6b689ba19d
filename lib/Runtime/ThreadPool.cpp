//===- ThreadPool.cpp - Threads that are kept between calls ---------------===//

#include "ThreadPool.h"

#include "Cores.h"
#include "FloatModes.h"

#include <csignal>
#include <initializer_list>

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

/// How many forks led to this process.
static unsigned currentGeneration;

/// A child of `fork` has none of the workers, which may have held the mutex.
void ThreadPool::forgetParentsWorkers() {
  generation = currentGeneration;
  workerCount = 0;
  requestedThreads = 1;
  sleepers = 0;
  unclaimed = 0;
  pthread_mutex_init(&mutex, nullptr);
  pthread_cond_init(&wakeUp, nullptr);
}

void ThreadPool::startWorkers(int count) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] {
    pthread_atfork(nullptr, nullptr, [] { ++currentGeneration; });
  });
  // Workers inherit this mask, so the host's handlers run on its own threads.
  sigset_t blocked, before;
  sigfillset(&blocked);
  for (int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE})
    sigdelset(&blocked, fault);
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  cpu_set_t cores = findCores();
  auto start = [](void *pool) -> void * {
    static_cast<ThreadPool *>(pool)->work();
    return nullptr;
  };
  while (workerCount < count &&
         pthread_create(&workers[workerCount], nullptr, start, this) == 0)
    pthread_setaffinity_np(workers[workerCount++], sizeof(cores), &cores);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void ThreadPool::resize(int threads) {
  if (generation != currentGeneration)
    forgetParentsWorkers();
  if (threads == requestedThreads)
    return;
  requestedThreads = threads;
  stopping = true;
  wakeSleepers();
  while (workerCount > 0)
    pthread_join(workers[--workerCount], nullptr);
  stopping = false;
  if (threads > 1)
    startWorkers(threads - 1);
}

void ThreadPool::borrow(qnt_rt_team team, int threads, void (*job)(void *),
                        void *data) {
  resize(1);
  requestedThreads = threads;
  auto join = [&, caller = pthread_self()] {
    if (!pthread_equal(pthread_self(), caller))
      return work();
    job(data);
    stopping = true;
    wakeSleepers();
  };
  team([](void *state) { (*static_cast<decltype(join) *>(state))(); }, &join,
       threads, 0);
  stopping = false;
  requestedThreads = 1;
}

void ThreadPool::run(qnt_rt_task task, void *taskClosure, int64_t tasks) {
  qnt_rt::DefaultFloatModes modes;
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
  qnt_rt::DefaultFloatModes modes;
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
