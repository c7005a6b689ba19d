//===- Profile.cpp - The time of each kernel ------------------------------===//

#include "Profile.h"
#include "Runtime/Internal.h"

using namespace mlir;
using namespace mlir::qnt;

Profile::Profile(qnt_context *context, bool onDevice)
    : context(context), onDevice(onDevice) {
  auto listen = [](void *profile, const char *label, int64_t bytes) {
    static_cast<Profile *>(profile)->mark(label, bytes);
  };
  qnt_rt_set_profiler(context, listen, this);
}

Profile::~Profile() { qnt_rt_set_profiler(context, nullptr, nullptr); }

void Profile::mark(const char *label, int64_t bytes) {
  // The first run had no profiler, and reported any error.
  if (onDevice)
    qnt_check(context);
  if (running)
    entries[running].time += Clock::now() - start;
  running = label;
  if (label) {
    ++entries[label].runs;
    entries[label].bytes += bytes;
  }
  start = Clock::now();
}

void Profile::endCall() {
  mark(nullptr, 0);
  ++calls;
}

std::string Profile::format() const {
  // Equal labels may lie at several addresses.
  llvm::MapVector<StringRef, Entry> joined;
  Entry total;
  for (const auto &[label, entry] : entries)
    for (Entry *sum : {&joined[label], &total})
      *sum = {sum->time + entry.time, sum->runs + entry.runs,
              sum->bytes + entry.bytes};
  auto rows = joined.takeVector();
  llvm::sort(rows, [](const auto &a, const auto &b) {
    return a.second.time > b.second.time;
  });
  rows.emplace_back("total", total);
  std::string text =
      "        us  share   runs         bytes    GB/s  kernel and location";
  for (const auto &[label, entry] : rows) {
    double time = std::chrono::duration<double, std::micro>(entry.time).count();
    auto ticks = double(std::max<int64_t>(total.time.count(), 1));
    text +=
        llvm::formatv("\n{0,10:F2} {1,6:P1} {2,6} {3,13} {4,7:F1}  {5}",
                      time / double(calls), double(entry.time.count()) / ticks,
                      entry.runs / calls, entry.bytes / calls,
                      double(entry.bytes) / std::max(time, 1e-3) / 1e3, label);
  }
  return text;
}
