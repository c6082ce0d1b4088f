// Describes a convolution, and lists the algorithms and engines that can run it.
#pragma once

#include <vector>

#include "operation.hpp"
#include "precision.hpp"

namespace stressgpu {

enum class Direction { kForward, kBackwardData, kBackwardFilter };

// A loop needs the buffers x, w, y and workspace. The backward directions use these names for gradients too.
struct ConvSpec {
  Direction direction;
  Precision precision;
  std::vector<int> input, filter, output;  // N, C, then the spatial sizes
  std::vector<int> padding, stride, dilation;
  int groups;
  bool channels_last;

  void validate() const {
    const size_t spatial = padding.size();
    if (spatial < 2 || spatial > 3 || stride.size() != spatial || dilation.size() != spatial ||
        input.size() != spatial + 2 || filter.size() != spatial + 2 || output.size() != spatial + 2) {
      throw std::invalid_argument("a convolution's sizes must all be 2-D or all be 3-D");
    }
  }
};

using Knobs = std::vector<std::pair<int, int64_t>>;

// A legacy algorithm, or a graph engine with its knobs.
struct Engine {
  int64_t index = 0;
  Knobs knobs;
  bool nondeterministic = false;
  bool transforms = false;  // uses an FFT or Winograd transform
  bool tensor_cores = false;
  bool narrows_inputs = false;  // converts the inputs to a lower precision
  bool narrows_sums = false;    // accumulates in a lower precision
};

std::vector<int> legacy_output_shape(const std::shared_ptr<Scope>& scope, const ConvSpec& spec);

// The *_suggestions functions return the engines that cuDNN's heuristics recommend, best first.
std::vector<Engine> legacy_suggestions(const Handle& handle, const ConvSpec& spec);
Engine legacy_engine(const ConvSpec& spec, int64_t index);
int64_t legacy_engine_count(const ConvSpec& spec);
std::unique_ptr<Operation> make_legacy_conv(const Handle& handle, const ConvSpec& spec, const Engine& engine);

std::vector<Engine> graph_suggestions(const Handle& handle, const ConvSpec& spec, bool fallback);
Engine graph_engine(const Handle& handle, const ConvSpec& spec, int64_t index, const Knobs& knobs);
int64_t graph_engine_count(const Handle& handle, const ConvSpec& spec);
std::unique_ptr<Operation> make_graph_conv(const Handle& handle, const ConvSpec& spec, const Engine& engine);

}  // namespace stressgpu
