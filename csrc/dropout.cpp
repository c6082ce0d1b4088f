#include "dropout.hpp"

namespace stressgpu {

DropoutState::DropoutState(const Handle& handle, float rate)
    : handle_(handle), descriptor_(handle.scope()), rate_(rate) {
  CUDNN_CALL(handle.library(), cudnnDropoutGetStatesSize, handle.get(), &bytes_);
  // With a null state buffer, this call only sets the rate. The size queries depend on the rate.
  CUDNN_CALL(handle.library(), cudnnSetDropoutDescriptor, get(), handle.get(), rate, nullptr, 0, 0);
}

void DropoutState::reset_generator(const Launch& launch) const {
  const Library& library = handle_.library();
  const CUdeviceptr states = launch.address("states"), saved = launch.address("saved_states");
  if (launch.index == 0) {
    launch.stopwatch.begin();
    CUDNN_CALL(library, cudnnSetDropoutDescriptor, get(), handle_.get(), rate_, launch["states"], bytes_,
               launch.seed);
    launch.stopwatch.end("cudnnSetDropoutDescriptor");
    DRIVER_CALL(library, cuMemcpyDtoDAsync_v2, saved, states, bytes_, handle_.stream());
  } else {
    DRIVER_CALL(library, cuMemcpyDtoDAsync_v2, states, saved, bytes_, handle_.stream());
    CUDNN_CALL(library, cudnnRestoreDropoutDescriptor, get(), handle_.get(), rate_, launch["states"], bytes_,
               launch.seed);
  }
}

namespace {

class Dropout : public Operation {
 public:
  Dropout(const Handle& handle, const DropoutSpec& spec)
      : handle_(handle), state_(handle, spec.rate), tensor_(handle.scope()) {
    const int shape[] = {1, 1, 1, spec.elements};
    CUDNN_CALL(handle.library(), cudnnSetTensorNdDescriptorEx, tensor_.get(), CUDNN_TENSOR_NCHW,
               spec.precision.data, 4, shape);
    CUDNN_CALL(handle.library(), cudnnDropoutGetReserveSpaceSize, tensor_.get(), &reserve_);
  }

  Sizes scratch() const override {
    Sizes sizes = state_.scratch();
    sizes["reserve"] = reserve_;
    return sizes;
  }

  void run(const Launch& launch) override {
    const Library& library = handle_.library();
    const auto tensor = tensor_.get();
    state_.reset_generator(launch);
    // Poison the mask. The previous launch wrote the same mask here, which would hide a missed write.
    DRIVER_CALL(library, cuMemsetD8Async, launch.address("reserve"), 0xff, reserve_, handle_.stream());
    COMPUTE_CALL(launch, library, cudnnDropoutForward, handle_.get(), state_.get(), tensor, launch["x"],
                 tensor, launch["y"], launch["reserve"], reserve_);
    COMPUTE_CALL(launch, library, cudnnDropoutBackward, handle_.get(), state_.get(), tensor, launch["dy"],
                 tensor, launch["dx"], launch["reserve"], reserve_);
  }

 private:
  const Handle& handle_;
  DropoutState state_;
  TensorDescriptor tensor_;
  size_t reserve_ = 0;
};

}  // namespace

std::unique_ptr<Operation> make_dropout(const Handle& handle, const DropoutSpec& spec) {
  return std::make_unique<Dropout>(handle, spec);
}

}  // namespace stressgpu
