#include "stopwatch.hpp"

#include <chrono>
#include <cmath>
#include <thread>

namespace stressgpu {
namespace {

using Flag = std::shared_ptr<std::atomic<bool>>;

constexpr int64_t kMaxHoldNanoseconds = 20'000'000;
constexpr std::chrono::microseconds kPollInterval(20);

// Runs on the driver's thread, possibly after the gate is destroyed, so it has its own reference to the flag.
void CUDA_CB hold_stream(void* reference) {
  const std::unique_ptr<Flag> open(static_cast<Flag*>(reference));
  const int64_t deadline = monotonic_ns() + kMaxHoldNanoseconds;
  while (!**open && monotonic_ns() < deadline) std::this_thread::sleep_for(kPollInterval);
}

}  // namespace

int64_t monotonic_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

StreamGate::StreamGate(const Library& library, cudaStream_t stream)
    : open_(std::make_shared<std::atomic<bool>>(false)) {
  // The reference is not freed on failure: the error may come from earlier work, with hold_stream queued.
  DRIVER_CALL(library, cuLaunchHostFunc, stream, hold_stream, new Flag(open_));
}

void Stopwatch::wait() const { DRIVER_CALL(scope_->library(), cuStreamSynchronize, stream_); }

void Stopwatch::record_event(size_t event) {
  // Create events in pairs, so that the time to create one never falls inside a measured step.
  while (events_.size() <= (event | 1)) events_.emplace_back(scope_);
  DRIVER_CALL(scope_->library(), cuEventRecord, events_[event].get(), stream_);
}

Laps Stopwatch::take() {
  const auto steps = std::exchange(queued_, {});
  if (!steps.empty()) wait();
  for (size_t step = 0; step < steps.size(); ++step) {
    float milliseconds = 0;
    DRIVER_CALL(scope_->library(), cuEventElapsedTime, &milliseconds, events_[2 * step].get(),
                events_[2 * step + 1].get());
    add_lap(steps[step], std::llround(1e6 * static_cast<double>(milliseconds)));
  }
  return std::exchange(laps_, {});
}

}  // namespace stressgpu
