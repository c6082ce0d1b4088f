#include "rnn.hpp"

#include "dropout.hpp"

namespace stressgpu {
namespace {

class Rnn : public Operation {
 public:
  Rnn(const Handle& handle, const RnnSpec& spec)
      : handle_(handle),
        spec_(spec),
        dropout_(handle, spec.dropout),
        rnn_(handle.scope()),
        x_(handle.scope()),
        y_(handle.scope()),
        state_(handle.scope()) {
    if (spec.lengths.empty()) throw std::invalid_argument("an RNN needs at least one sequence");
    const Library& library = handle.library();
    describe_network();
    describe_sequences(x_, spec.input_size);
    describe_sequences(y_, spec.hidden_size * directions());
    const int shape[] = {spec.layers * directions(), batch(), spec.hidden_size};
    const int strides[] = {batch() * spec.hidden_size, spec.hidden_size, 1};
    CUDNN_CALL(library, cudnnSetTensorNdDescriptor, state_.get(), spec.precision.data, 3, shape, strides);
    CUDNN_CALL(library, cudnnGetRNNWeightSpaceSize, handle.get(), rnn_.get(), &weights_);
    CUDNN_CALL(library, cudnnGetRNNTempSpaceSizes, handle.get(), rnn_.get(), CUDNN_FWD_MODE_TRAINING,
               x_.get(), &workspace_, &reserve_);
  }

  Sizes scratch() const override {
    Sizes sizes = dropout_.scratch();
    sizes["workspace"] = workspace_;
    sizes["reserve"] = reserve_;
    return sizes;
  }

  void run(const Launch& launch) override {
    const Library& library = handle_.library();
    const auto state = state_.get();
    const auto cell = [&](std::string_view name) { return spec_.lstm ? launch[name] : nullptr; };
    if (spec_.dropout > 0) {
      dropout_.reset_generator(launch);
      describe_network();
    }
    COMPUTE_CALL(launch, library, cudnnRNNForward, handle_.get(), rnn_.get(), CUDNN_FWD_MODE_TRAINING,
                 nullptr, x_.get(), launch["x"], y_.get(), launch["y"], state, launch["hx"], launch["hy"],
                 state, cell("cx"), cell("cy"), weights_, launch["w"], workspace_, launch["workspace"],
                 reserve_, launch["reserve"]);
    COMPUTE_CALL(launch, library, cudnnRNNBackwardData_v8, handle_.get(), rnn_.get(), nullptr, y_.get(),
                 launch["y"], launch["dy"], x_.get(), launch["dx"], state, launch["hx"], launch["dhy"],
                 launch["dhx"], state, cell("cx"), cell("dcy"), cell("dcx"), weights_, launch["w"],
                 workspace_, launch["workspace"], reserve_, launch["reserve"]);
    // Weight gradients accumulate, so they start from zero instead of poison.
    DRIVER_CALL(library, cuMemsetD8Async, launch.address("dw"), 0, weights_, handle_.stream());
    COMPUTE_CALL(launch, library, cudnnRNNBackwardWeights_v8, handle_.get(), rnn_.get(), CUDNN_WGRAD_MODE_ADD,
                 nullptr, x_.get(), launch["x"], state, launch["hx"], y_.get(), launch["y"], weights_,
                 launch["dw"], workspace_, launch["workspace"], reserve_, launch["reserve"]);
  }

  WeightLayout weight_layout() const {
    // cuDNN only adds offsets to this address, but rejects a null address.
    constexpr uintptr_t kBase = 1 << 20;
    const size_t element = spec_.precision.element_bytes;
    const TensorDescriptor matrix_shape(handle_.scope()), bias_shape(handle_.scope());
    WeightLayout layout{weights_ / element, {}, {}};
    for (int layer = 0; layer < spec_.layers * directions(); ++layer) {
      for (int id = 0; id < (spec_.lstm ? 8 : 6); ++id) {
        void *matrix = nullptr, *bias = nullptr;
        CUDNN_CALL(handle_.library(), cudnnGetRNNWeightParams, handle_.get(), rnn_.get(), layer, weights_,
                   reinterpret_cast<void*>(kBase), id, matrix_shape.get(), &matrix, bias_shape.get(), &bias);
        layout.matrices.push_back((reinterpret_cast<uintptr_t>(matrix) - kBase) / element);
        layout.biases.push_back((reinterpret_cast<uintptr_t>(bias) - kBase) / element);
      }
    }
    return layout;
  }

 private:
  int directions() const { return spec_.bidirectional ? 2 : 1; }
  int batch() const { return static_cast<int>(spec_.lengths.size()); }

  void describe_network() const {
    CUDNN_CALL(handle_.library(), cudnnSetRNNDescriptor_v8, rnn_.get(), CUDNN_RNN_ALGO_STANDARD,
               spec_.lstm ? CUDNN_LSTM : CUDNN_GRU, CUDNN_RNN_DOUBLE_BIAS,
               spec_.bidirectional ? CUDNN_BIDIRECTIONAL : CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT,
               spec_.precision.data, spec_.precision.compute, spec_.precision.math, spec_.input_size,
               spec_.hidden_size, spec_.hidden_size, spec_.layers, dropout_.get(),
               CUDNN_RNN_PADDED_IO_DISABLED);
  }

  void describe_sequences(const RnnDataDescriptor& data, int width) const {
    CUDNN_CALL(handle_.library(), cudnnSetRNNDataDescriptor, data.get(), spec_.precision.data,
               CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED, spec_.lengths.front(), batch(), width,
               spec_.lengths.data(), nullptr);
  }

  const Handle& handle_;
  RnnSpec spec_;
  DropoutState dropout_;
  RnnDescriptor rnn_;
  RnnDataDescriptor x_, y_;
  TensorDescriptor state_;
  size_t weights_ = 0, workspace_ = 0, reserve_ = 0;
};

}  // namespace

WeightLayout rnn_weight_layout(const Handle& handle, const RnnSpec& spec) {
  return Rnn(handle, spec).weight_layout();
}

std::unique_ptr<Operation> make_rnn(const Handle& handle, const RnnSpec& spec) {
  return std::make_unique<Rnn>(handle, spec);
}

}  // namespace stressgpu
