// Times the steps of a loop, on the host's clock or the device's.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "owned.hpp"

namespace stressgpu {

// kHost and kDevice time each step. kBatch records when a whole batch began and when its work ended.
enum class Clock { kOff, kHost, kDevice, kBatch };

// The measured times in nanoseconds, by the name of the step.
using Laps = std::map<std::string, std::vector<int64_t>>;

// Returns the time on a clock that all processes of the machine share.
int64_t monotonic_ns();

// Blocks a stream while work is being queued on it, so that the device never waits for the host.
// The block ends after 20 ms at most, because a library call may itself wait for the stream.
class StreamGate {
 public:
  StreamGate(const Library& library, cudaStream_t stream);
  StreamGate(const StreamGate&) = delete;
  StreamGate& operator=(const StreamGate&) = delete;
  ~StreamGate() { *open_ = true; }

 private:
  std::shared_ptr<std::atomic<bool>> open_;
};

class Stopwatch {
 public:
  Stopwatch(std::shared_ptr<Scope> scope, cudaStream_t stream) : scope_(std::move(scope)), stream_(stream) {}

  Clock clock = Clock::kOff;

  // Steps do not nest.
  void begin() {
    if (clock == Clock::kHost) began_ = monotonic_ns();
    if (clock == Clock::kDevice) record_event(2 * queued_.size());
  }
  void end(const char* step) {
    if (clock == Clock::kHost) add_lap(step, monotonic_ns() - began_);
    if (clock == Clock::kDevice) record_event(2 * queued_.size() + 1), queued_.push_back(step);
  }
  void add_lap(const char* step, int64_t nanoseconds) { laps_[step].push_back(nanoseconds); }

  void wait() const;
  // Returns the times measured since the last call. Waits for the device if necessary.
  Laps take();
  void destroy_events() { queued_.clear(), events_.clear(); }

 private:
  void record_event(size_t event);

  std::shared_ptr<Scope> scope_;
  cudaStream_t stream_;
  int64_t began_ = 0;
  std::vector<DeviceEvent> events_;  // two for each queued step
  std::vector<const char*> queued_;
  Laps laps_;
};

}  // namespace stressgpu
