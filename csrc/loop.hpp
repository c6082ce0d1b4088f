// The tight loop: one operation, launched many times without returning to Python.
#pragma once

#include <functional>

#include "operation.hpp"

namespace stressgpu {

// What is created and destroyed again around every launch.
enum class Rebuild { kNothing, kDescriptors, kHandle };

class Loop {
 public:
  using Factory = std::function<std::unique_ptr<Operation>(const Handle&)>;

  Loop(const Handle& handle, Factory factory, Rebuild rebuild);

  void run(const Bindings& bindings, size_t launches, uint64_t seed);
  // Destroys the descriptors. Throws if any destroy call of this loop failed and is not yet reported.
  void close();

  // Chooses what laps() measures. "first set-up" and "first launch" are always measured, on the host.
  void time_by(Clock clock) { stopwatch_.clock = clock; }
  Laps laps() { return stopwatch_.take(); }

  const Sizes& scratch() const { return scratch_; }
  size_t compute_calls() const { return compute_calls_; }

 private:
  void run_batch(const Bindings& bindings, size_t launches, uint64_t seed);
  void run_once(const Launch& launch);
  void rebuild_and_run(const Handle& handle, const Launch& launch);

  std::unique_ptr<Handle> handle_;  // on the heap, because the operation keeps a reference to it
  Factory factory_;
  Rebuild rebuild_;
  std::unique_ptr<Operation> operation_;
  Sizes scratch_;
  size_t compute_calls_ = 0;
  Stopwatch stopwatch_;
  bool launched_ = false;
};

}  // namespace stressgpu
