// A stub of cuDNN and the driver. It computes nothing, logs every call, and fails on request.
// It includes NVIDIA's headers, so a wrong signature does not compile.
#include <cuda.h>
#include <cudnn.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <map>
#include <string>
#include <thread>

// CUDA 13's header renames this function, and drivers export both names.
#undef cuEventElapsedTime

namespace {

using Tensor = cudnnTensorDescriptor_t;
using Filter = cudnnFilterDescriptor_t;
using Conv = cudnnConvolutionDescriptor_t;
using Node = cudnnBackendDescriptor_t;
using Dropout = cudnnDropoutDescriptor_t;
using Rnn = cudnnRNNDescriptor_t;
using Sequences = cudnnRNNDataDescriptor_t;
using Handle = cudnnHandle_t;
using Type = cudnnDataType_t;
using Status = cudnnStatus_t;
using In = const void*;
using Out = void*;
using Ints = const int*;

// All different, so that a test can tell when one is passed for another.
constexpr size_t kWorkspace = 1024, kReserve = 2048, kStates = 512, kWeights = 4096;

struct State {
  size_t version = 91002;
  long calls = 0;
  struct Failure {
    int status;
    std::string text;
  };
  std::map<long, Failure> failures;          // by the index of the call
  std::map<std::string, int> next_statuses;  // by the name of the call
  std::string last_error, log, slow_call;
  int slow_milliseconds = 0;
  uintptr_t objects = 0;
  struct Pack {
    Out x, w, y, workspace;
  };
  std::map<const void*, Pack> packs;
  std::map<CUevent, long> recorded;  // the device's clock is the count of calls
  CUhostFn host_function = nullptr;
  void* host_argument = nullptr;
} state;
std::atomic<bool> hold, held;

void wait_for_release() {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  held = true;
  while (hold && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  hold = held = false;
}

// Whether the call that is starting will fail.
bool must_fail(const char* call) {
  if (auto next = state.next_statuses.extract(call)) state.failures[state.calls] = {next.mapped(), ""};
  return state.failures.count(state.calls);
}

// Logs a call, and returns the status that the test chose for it.
template <typename... Values>
int record(const char* call, const char* names, Values... values) {
  if (hold) wait_for_release();
  if (state.slow_call == call)
    std::this_thread::sleep_for(std::chrono::milliseconds(state.slow_milliseconds));
  state.log += std::string(call) + "|" + names + "|";
  ((state.log += std::to_string((uintptr_t)values) + " "), ...);
  state.log += "\n";
  const State::Failure* failure = must_fail(call) ? &state.failures[state.calls] : nullptr;
  ++state.calls;
  if (!failure) return 0;
  state.last_error = failure->text;
  return failure->status;
}

template <typename Object>
Status create(const char* call, Object* object) {
  const uintptr_t created = must_fail(call) ? 0 : ++state.objects;
  if (created) *object = reinterpret_cast<Object>(created);
  return Status(record(call, "created", created));
}

template <typename Performance>
void suggest(int* count, Performance* found) {
  *count = 3;
  for (int rank = 0; rank < *count; ++rank) {
    found[rank].algo = decltype(found->algo)(2 - rank);
    found[rank].status = rank == 1 ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS;
    found[rank].determinism = CUDNN_DETERMINISTIC;
  }
}

}  // namespace

// Logs the arguments under their names, and evaluates to the status to return.
#define RECORD(...) Status(record(__func__, #__VA_ARGS__, ##__VA_ARGS__))
#define PLAIN(name, ...) \
  Status name(__VA_ARGS__) { return RECORD(); }
#define SIZE_QUERY(name, size, ...) \
  Status name(__VA_ARGS__, size_t* bytes) { return *bytes = size, RECORD(); }
#define OBJECT(Object, suffix)                                                    \
  Status cudnnCreate##suffix(Object* object) { return create(__func__, object); } \
  Status cudnnDestroy##suffix(Object destroyed) { return RECORD(destroyed); }
#define CONVOLUTION(name, Algorithm, A, a, B, b, C, c)                                                   \
  SIZE_QUERY(cudnnGetConvolution##name##WorkspaceSize, kWorkspace, Handle, A, B, Conv, C, Algorithm##_t) \
  Status cudnnGetConvolution##name##Algorithm_v7(Handle, A, B, Conv, C, int, int* count,                 \
                                                 Algorithm##Perf_t* found) {                             \
    return suggest(count, found), RECORD();                                                              \
  }                                                                                                      \
  Status cudnnConvolution##name(Handle handle, In, A, In a, B, In b, Conv, Algorithm##_t, Out workspace, \
                                size_t, In, C, Out c) {                                                  \
    return RECORD(handle, x, w, y, workspace);                                                           \
  }

extern "C" {

void stub_reset() { state = {}; }
void stub_set_version(size_t version) { state.version = version; }
void stub_fail(long call, int status, const char* text) { state.failures[call] = {status, text}; }
void stub_fail_next(const char* call, int status) { state.next_statuses[call] = status; }
void stub_slow_down(const char* call, int milliseconds) {
  state.slow_call = call, state.slow_milliseconds = milliseconds;
}
const char* stub_log() { return state.log.c_str(); }
void stub_hold(bool wanted) { hold = wanted; }
bool stub_held() { return held; }
// Runs the queued host function, as the driver's thread would.
void stub_run_host_function() { state.host_function(state.host_argument); }

size_t cudnnGetVersion() { return state.version; }
size_t cudnnGetCudartVersion() { return 12090; }
const char* cudnnGetErrorString(Status status) {
  if (status == CUDNN_STATUS_EXECUTION_FAILED) return "CUDNN_STATUS_EXECUTION_FAILED";
  return status == CUDNN_STATUS_INTERNAL_ERROR ? "CUDNN_STATUS_INTERNAL_ERROR" : "CUDNN_UNKNOWN_STATUS";
}
void cudnnGetLastErrorString(char* text, size_t capacity) {
  std::snprintf(text, capacity, "%s", state.last_error.c_str());
  state.last_error.clear();
}

OBJECT(Handle, )
OBJECT(Tensor, TensorDescriptor)
OBJECT(Filter, FilterDescriptor)
OBJECT(Conv, ConvolutionDescriptor)
OBJECT(Dropout, DropoutDescriptor)
OBJECT(Rnn, RNNDescriptor)
OBJECT(Sequences, RNNDataDescriptor)

Status cudnnSetStream(Handle handle, cudaStream_t stream) { return RECORD(handle, stream); }
PLAIN(cudnnSetTensorNdDescriptor, Tensor, Type, int, Ints, Ints)
PLAIN(cudnnSetTensorNdDescriptorEx, Tensor, cudnnTensorFormat_t, Type, int, Ints)
PLAIN(cudnnSetFilterNdDescriptor, Filter, Type, cudnnTensorFormat_t, int, Ints)
PLAIN(cudnnSetConvolutionNdDescriptor, Conv, int, Ints, Ints, Ints, cudnnConvolutionMode_t, Type)
PLAIN(cudnnSetConvolutionGroupCount, Conv, int)
PLAIN(cudnnSetConvolutionMathType, Conv, cudnnMathType_t)
PLAIN(cudnnGetConvolutionNdForwardOutputDim, Conv, Tensor, Filter, int, int*)
CONVOLUTION(Forward, cudnnConvolutionFwdAlgo, Tensor, x, Filter, w, Tensor, y)
CONVOLUTION(BackwardData, cudnnConvolutionBwdDataAlgo, Filter, w, Tensor, y, Tensor, x)
CONVOLUTION(BackwardFilter, cudnnConvolutionBwdFilterAlgo, Tensor, x, Tensor, y, Filter, w)

Status cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t, Node* node) {
  return create(__func__, node);
}
Status cudnnBackendDestroyDescriptor(Node destroyed) { return RECORD(destroyed); }
PLAIN(cudnnBackendFinalize, Node)
Status cudnnBackendSetAttribute(Node node, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t,
                                int64_t, In values) {
  const auto pointers = static_cast<const Out*>(values);
  if (name == CUDNN_ATTR_VARIANT_PACK_WORKSPACE) state.packs[node].workspace = pointers[0];
  if (name == CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS) {
    auto& pack = state.packs[node];
    pack.x = pointers[0], pack.w = pointers[1], pack.y = pointers[2];
  }
  return RECORD();
}
// Every attribute has one value, which stays as the caller initialised it unless it is set here.
Status cudnnBackendGetAttribute(Node, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t, int64_t,
                                int64_t* count, Out values) {
  *count = 1;
  if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) *static_cast<int64_t*>(values) = kWorkspace;
  return RECORD();
}
Status cudnnBackendExecute(Handle handle, Node, Node pack) {
  const auto [x, w, y, workspace] = state.packs.at(pack);
  return RECORD(handle, x, w, y, workspace);
}

SIZE_QUERY(cudnnDropoutGetStatesSize, kStates, Handle)
SIZE_QUERY(cudnnDropoutGetReserveSpaceSize, kReserve, Tensor)
Status cudnnSetDropoutDescriptor(Dropout, Handle, float, Out states, size_t bytes, unsigned long long seed) {
  return RECORD(states, bytes, seed);
}
Status cudnnRestoreDropoutDescriptor(Dropout, Handle, float, Out states, size_t bytes,
                                     unsigned long long seed) {
  return RECORD(states, bytes, seed);
}
Status cudnnDropoutForward(Handle handle, Dropout, Tensor, In x, Tensor, Out y, Out reserve, size_t) {
  return RECORD(handle, x, y, reserve);
}
Status cudnnDropoutBackward(Handle handle, Dropout, Tensor, In dy, Tensor, Out dx, Out reserve, size_t) {
  return RECORD(handle, dy, dx, reserve);
}

PLAIN(cudnnSetRNNDescriptor_v8, Rnn, cudnnRNNAlgo_t, cudnnRNNMode_t, cudnnRNNBiasMode_t, cudnnDirectionMode_t,
      cudnnRNNInputMode_t, Type, Type, cudnnMathType_t, int, int, int, int, Dropout, uint32_t)
PLAIN(cudnnSetRNNDataDescriptor, Sequences, Type, cudnnRNNDataLayout_t, int, int, int, Ints, Out)
PLAIN(cudnnGetRNNWeightParams, Handle, Rnn, int, size_t, In, int, Tensor, Out*, Tensor, Out*)
SIZE_QUERY(cudnnGetRNNWeightSpaceSize, kWeights, Handle, Rnn)
Status cudnnGetRNNTempSpaceSizes(Handle, Rnn, cudnnForwardMode_t, Sequences, size_t* workspace,
                                 size_t* reserve) {
  *workspace = kWorkspace, *reserve = kReserve;
  return RECORD();
}
Status cudnnRNNForward(Handle handle, Rnn, cudnnForwardMode_t, Ints, Sequences, In x, Sequences, Out y,
                       Tensor, In hx, Out hy, Tensor, In cx, Out cy, size_t, In w, size_t, Out workspace,
                       size_t, Out reserve) {
  return RECORD(handle, x, y, hx, hy, cx, cy, w, workspace, reserve);
}
Status cudnnRNNBackwardData_v8(Handle handle, Rnn, Ints, Sequences, In y, In dy, Sequences, Out dx, Tensor,
                               In hx, In dhy, Out dhx, Tensor, In cx, In dcy, Out dcx, size_t, In w, size_t,
                               Out workspace, size_t, Out reserve) {
  return RECORD(handle, y, dy, dx, hx, dhy, dhx, cx, dcy, dcx, w, workspace, reserve);
}
Status cudnnRNNBackwardWeights_v8(Handle handle, Rnn, cudnnWgradMode_t, Ints, Sequences, In x, Tensor, In hx,
                                  Sequences, In y, size_t, Out dw, size_t, Out workspace, size_t,
                                  Out reserve) {
  return RECORD(handle, x, hx, y, dw, workspace, reserve);
}

CUresult cuGetErrorName(CUresult status, const char** name) {
  if (status != CUDA_ERROR_ILLEGAL_ADDRESS) return CUDA_ERROR_INVALID_VALUE;
  *name = "CUDA_ERROR_ILLEGAL_ADDRESS";
  return CUDA_SUCCESS;
}
CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream) {
  return CUresult(record(__func__, "target, source, bytes, stream", target, source, bytes, stream));
}
CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char value, size_t bytes, CUstream stream) {
  return CUresult(record(__func__, "target, value, bytes, stream", target, value, bytes, stream));
}
CUresult cuStreamSynchronize(CUstream stream) { return CUresult(record(__func__, "stream", stream)); }
CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* argument) {
  state.host_function = function, state.host_argument = argument;
  return CUresult(record(__func__, "stream", stream));
}
CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return flags & CU_EVENT_DISABLE_TIMING ? CUDA_ERROR_INVALID_VALUE : CUresult(create(__func__, event));
}
CUresult cuEventDestroy_v2(CUevent event) { return CUresult(record(__func__, "destroyed", event)); }
CUresult cuEventRecord(CUevent event, CUstream stream) {
  state.recorded[event] = state.calls;
  return CUresult(record(__func__, "event, stream", event, stream));
}
// A quarter of a millisecond for each call between the two.
CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  if (!state.recorded.count(start) || !state.recorded.count(end)) return CUDA_ERROR_INVALID_HANDLE;
  *milliseconds = 0.25f * float(state.recorded[end] - state.recorded[start] - 1);
  return CUresult(record(__func__, "start, end", start, end));
}

}  // extern "C"
