// One training step of an LSTM or GRU over packed sequences.
#pragma once

#include <vector>

#include "operation.hpp"
#include "precision.hpp"

namespace stressgpu {

// Reads x, hx, w, dy and dhy, and writes y, hy, dx, dhx and dw. An LSTM adds cx, dcy, cy and dcx.
struct RnnSpec {
  Precision precision;
  bool lstm;
  int input_size, hidden_size, layers;
  bool bidirectional;
  float dropout;
  std::vector<int> lengths;  // longest first
};

// The size of the weight buffer, and the offset of each matrix and bias, in elements.
// They are listed by layer, then by direction, then by cuDNN's linear layer id.
struct WeightLayout {
  size_t elements;
  std::vector<size_t> matrices, biases;
};

WeightLayout rnn_weight_layout(const Handle& handle, const RnnSpec& spec);
std::unique_ptr<Operation> make_rnn(const Handle& handle, const RnnSpec& spec);

}  // namespace stressgpu
