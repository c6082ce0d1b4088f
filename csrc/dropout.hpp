// Dropout, forward and backward, and the generator state that RNNs share with it.
#pragma once

#include "operation.hpp"
#include "precision.hpp"

namespace stressgpu {

// The state of dropout's random number generator. It needs the buffers states and saved_states.
class DropoutState {
 public:
  DropoutState(const Handle& handle, float rate);

  // Gives every launch the same state. A batch's first launch seeds it, and the others restore a copy.
  void reset_generator(const Launch& launch) const;

  Sizes scratch() const { return {{"states", bytes_}, {"saved_states", bytes_}}; }
  cudnnDropoutDescriptor_t get() const { return descriptor_.get(); }

 private:
  const Handle& handle_;
  DropoutDescriptor descriptor_;
  float rate_;
  size_t bytes_ = 0;
};

// A loop needs the buffers x, y, dy, dx and reserve, and those of DropoutState.
struct DropoutSpec {
  Precision precision;
  int elements;
  float rate;
};

std::unique_ptr<Operation> make_dropout(const Handle& handle, const DropoutSpec& spec);

}  // namespace stressgpu
