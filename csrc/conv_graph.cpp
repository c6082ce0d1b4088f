// Convolutions through the graph API, with the execution plan built once.
#include <algorithm>
#include <array>

#include "backend.hpp"
#include "conv.hpp"

namespace stressgpu {
namespace {

constexpr std::array<int64_t, 3> kTensorIds = {'x', 'w', 'y'};
constexpr int64_t kAlignment = 256;
// Larger than the counts in cuDNN's headers, since the loaded library may be newer than those headers.
constexpr size_t kMaxNotes = 32;
constexpr size_t kMaxKnobs = 64;

std::vector<int64_t> strides_of(const std::vector<int>& shape, bool channels_last) {
  std::vector<int64_t> strides(shape.size(), 1);
  int64_t step = channels_last ? shape[1] : 1;
  for (size_t axis = shape.size() - 1; axis >= 2; --axis) {
    strides[axis] = step;
    step *= shape[axis];
  }
  if (!channels_last) strides[1] = std::exchange(step, step * shape[1]);
  strides[0] = step;
  return strides;
}

GraphNode tensor(const Handle& handle, const ConvSpec& spec, const std::vector<int>& shape, int64_t id) {
  GraphNode node(handle.scope(), CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  node.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, spec.precision.data);
  node.set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape);
  node.set(CUDNN_ATTR_TENSOR_STRIDES, strides_of(shape, spec.channels_last));
  node.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id);
  node.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, kAlignment);
  node.finalize();
  return node;
}

struct OperationAttributes {
  cudnnBackendDescriptorType_t type;
  cudnnBackendAttributeName_t x, w, y, conv, alpha, beta;
};

OperationAttributes attributes_of(Direction direction) {
#define ATTRIBUTES(type, prefix, x, w, y)                                                              \
  {                                                                                                    \
    CUDNN_BACKEND_OPERATION_CONVOLUTION_##type##_DESCRIPTOR, prefix##_##x, prefix##_##w, prefix##_##y, \
        prefix##_CONV_DESC, prefix##_ALPHA, prefix##_BETA                                              \
  }
  if (direction == Direction::kForward)
    return ATTRIBUTES(FORWARD, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD, X, W, Y);
  if (direction == Direction::kBackwardData) {
    return ATTRIBUTES(BACKWARD_DATA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA, DX, W, DY);
  }
  return ATTRIBUTES(BACKWARD_FILTER, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER, X, DW, DY);
#undef ATTRIBUTES
}

// The operation graph of one convolution.
// The group count is implied by the input's and the filter's channels.
struct Graph {
  Graph(const Handle& handle, const ConvSpec& spec)
      : x(tensor(handle, spec, spec.input, kTensorIds[0])),
        w(tensor(handle, spec, spec.filter, kTensorIds[1])),
        y(tensor(handle, spec, spec.output, kTensorIds[2])),
        conv(handle.scope(), CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR),
        operation(handle.scope(), attributes_of(spec.direction).type),
        root(handle.scope(), CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) {
    conv.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, spec.precision.compute);
    conv.set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION);
    conv.set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, static_cast<int64_t>(spec.padding.size()));
    conv.set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, spec.padding);
    conv.set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, spec.padding);
    conv.set(CUDNN_ATTR_CONVOLUTION_DILATIONS, spec.dilation);
    conv.set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, spec.stride);
    conv.finalize();

    const auto names = attributes_of(spec.direction);
    const auto scale = spec.precision.scales_in_double() ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT;
    operation.set(names.x, x);
    operation.set(names.w, w);
    operation.set(names.y, y);
    operation.set(names.conv, conv);
    operation.set_raw(names.alpha, scale, 1, spec.precision.one());
    operation.set_raw(names.beta, scale, 1, spec.precision.zero());
    operation.finalize();

    root.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation);
    root.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle.get());
    root.finalize();
  }

  GraphNode engine(int64_t index) const {
    GraphNode node(root.scope(), CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    node.set(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, root);
    node.set(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, index);
    node.finalize();
    return node;
  }

  GraphNode x, w, y, conv, operation, root;
};

Engine describe_engine(const GraphNode& node, Knobs knobs) {
  std::array<cudnnBackendNumericalNote_t, kMaxNotes> notes{};
  const size_t count =
      node.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, notes.size(), notes.data());
  const auto end = notes.begin() + std::min(count, notes.size());
  const auto has = [&](cudnnBackendNumericalNote_t note) {
    return std::find(notes.begin(), end, note) != end;
  };
  Engine engine;
  engine.index = node.integer(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
  engine.knobs = std::move(knobs);
  engine.nondeterministic = has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
  // Some Winograd engines report only the note for their tile size.
  engine.transforms = has(CUDNN_NUMERICAL_NOTE_FFT) || has(CUDNN_NUMERICAL_NOTE_WINOGRAD) ||
                      has(CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4) ||
                      has(CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6) ||
                      has(CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13);
  engine.tensor_cores = has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  engine.narrows_inputs = has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS);
  engine.narrows_sums = has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION);
  return engine;
}

Knobs knobs_of(const GraphNode& configuration) {
  Knobs knobs;
  for (const GraphNode& choice : configuration.children(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                                                        CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, kMaxKnobs)) {
    int type = 0;
    choice.read(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, 1, &type);
    knobs.emplace_back(type, choice.integer(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE));
  }
  return knobs;
}

class GraphConv : public Operation {
 public:
  GraphConv(const Handle& handle, const ConvSpec& spec, const Engine& engine)
      : handle_(handle),
        graph_(handle, spec),
        engine_(graph_.engine(engine.index)),
        configuration_(handle.scope(), CUDNN_BACKEND_ENGINECFG_DESCRIPTOR),
        plan_(handle.scope(), CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    std::vector<GraphNode> choices;
    std::vector<cudnnBackendDescriptor_t> raw;
    for (const auto& [type, value] : engine.knobs) {
      const GraphNode& choice = choices.emplace_back(handle.scope(), CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR);
      choice.set(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, type);
      choice.set(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, value);
      choice.finalize();
      raw.push_back(choice.get());
    }
    configuration_.set(CUDNN_ATTR_ENGINECFG_ENGINE, engine_);
    if (!raw.empty()) {
      configuration_.set_raw(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, CUDNN_TYPE_BACKEND_DESCRIPTOR, raw.size(),
                             raw.data());
    }
    configuration_.finalize();
    plan_.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle.get());
    plan_.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration_);
    plan_.finalize();
  }

  Sizes scratch() const override {
    return {{"workspace", static_cast<size_t>(plan_.integer(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE))}};
  }

  void run(const Launch& launch) override {
    const GraphNode& pack = pack_for({launch["x"], launch["w"], launch["y"], launch["workspace"]});
    COMPUTE_CALL(launch, handle_.library(), cudnnBackendExecute, handle_.get(), plan_.get(), pack.get());
  }

 private:
  using Pointers = std::array<void*, kTensorIds.size() + 1>;  // the tensors, then the workspace

  // Returns the variant pack for these buffers. Packs are cached, because creating one takes much of the
  // time of a tiny call.
  const GraphNode& pack_for(const Pointers& pointers) {
    // Launches use buffers in address order, so try the next entry first. A search of the map would miss
    // the CPU's cache at every level of the tree.
    if (last_ == packs_.end() || ++last_ == packs_.end() || last_->first != pointers)
      last_ = packs_.find(pointers);
    if (last_ != packs_.end()) return last_->second;
    GraphNode pack(handle_.scope(), CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set_raw(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, kTensorIds.size(), kTensorIds.data());
    pack.set_raw(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, kTensorIds.size(),
                 pointers.data());
    pack.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, pointers.back());
    pack.finalize();
    last_ = packs_.emplace(pointers, std::move(pack)).first;
    return last_->second;
  }

  const Handle& handle_;
  Graph graph_;
  GraphNode engine_, configuration_, plan_;
  std::map<Pointers, GraphNode> packs_;
  std::map<Pointers, GraphNode>::iterator last_ = packs_.end();
};

}  // namespace

std::vector<Engine> graph_suggestions(const Handle& handle, const ConvSpec& spec, bool fallback) {
  const Graph graph(handle, spec);
  const GraphNode heuristic(handle.scope(), CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph.root);
  heuristic.set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE,
                fallback ? CUDNN_HEUR_MODE_FALLBACK : CUDNN_HEUR_MODE_A);
  heuristic.finalize();
  const size_t count =
      heuristic.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
  std::vector<Engine> engines;
  for (const GraphNode& configuration :
       heuristic.children(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, count)) {
    const auto engine =
        configuration.children(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1);
    engines.push_back(describe_engine(engine.at(0), knobs_of(configuration)));
  }
  return engines;
}

Engine graph_engine(const Handle& handle, const ConvSpec& spec, int64_t index, const Knobs& knobs) {
  const Graph graph(handle, spec);
  return describe_engine(graph.engine(index), knobs);
}

int64_t graph_engine_count(const Handle& handle, const ConvSpec& spec) {
  return Graph(handle, spec).root.integer(CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT);
}

std::unique_ptr<Operation> make_graph_conv(const Handle& handle, const ConvSpec& spec, const Engine& engine) {
  return std::make_unique<GraphConv>(handle, spec, engine);
}

}  // namespace stressgpu
