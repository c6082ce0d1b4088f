#include "loop.hpp"

namespace stressgpu {

Loop::Loop(const Handle& handle, Factory factory, Rebuild rebuild)
    : handle_(std::make_unique<Handle>(handle.shared_with("a loop"))),
      factory_(std::move(factory)),
      rebuild_(rebuild),
      stopwatch_(handle_->scope(), handle_->stream()) {
  const int64_t began = monotonic_ns();
  operation_ = factory_(*handle_);
  stopwatch_.add_lap("first set-up", monotonic_ns() - began);
  scratch_ = operation_->scratch();
  handle_->scope()->throw_recent();
}

void Loop::run(const Bindings& bindings, size_t launches, uint64_t seed) {
  if (!operation_) throw std::logic_error("the loop is closed");
  try {
    run_batch(bindings, launches, seed);
  } catch (...) {
    handle_->scope()->postpone_recent();
    throw;
  }
}

void Loop::run_batch(const Bindings& bindings, size_t launches, uint64_t seed) {
  std::optional<StreamGate> gate;
  if (stopwatch_.clock == Clock::kDevice) gate.emplace(handle_->library(), handle_->stream());
  if (stopwatch_.clock == Clock::kHost || stopwatch_.clock == Clock::kBatch) stopwatch_.wait();
  const int64_t began = monotonic_ns();
  for (size_t index = 0; index < launches; ++index) {
    run_once({bindings, index, seed, compute_calls_, stopwatch_});
    if (!std::exchange(launched_, true)) stopwatch_.add_lap("first launch", monotonic_ns() - began);
    handle_->scope()->throw_recent();
  }
  if (stopwatch_.clock == Clock::kBatch) {
    stopwatch_.wait();
    stopwatch_.add_lap("ended", monotonic_ns());
    stopwatch_.add_lap("began", began);
  }
}

void Loop::run_once(const Launch& launch) {
  if (rebuild_ == Rebuild::kHandle) {
    stopwatch_.begin();
    const Handle fresh(handle_->scope(), handle_->stream());
    stopwatch_.end("handle");
    rebuild_and_run(fresh, launch);
  } else if (rebuild_ == Rebuild::kDescriptors) {
    rebuild_and_run(*handle_, launch);
  } else {
    operation_->run(launch);
  }
}

void Loop::rebuild_and_run(const Handle& handle, const Launch& launch) {
  stopwatch_.begin();
  const auto operation = factory_(handle);
  stopwatch_.end("set-up");
  operation->run(launch);
  // Wait here, so that the time of this work is not counted in the next set-up.
  if (stopwatch_.clock == Clock::kHost) stopwatch_.wait();
}

void Loop::close() {
  if (!operation_) return;
  const auto scope = handle_->scope();
  stopwatch_.destroy_events();
  operation_.reset();
  handle_.reset();
  scope->take_recent_from_parent();
  scope->throw_all();
}

}  // namespace stressgpu
