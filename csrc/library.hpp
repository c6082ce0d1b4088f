// Loads one cuDNN library by its path, and the few driver functions that the loops need.
#pragma once

#include <cuda.h>
#include <cudnn.h>

#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>

// clang-format off
#define STRESSGPU_CUDNN_ENTRY_POINTS(X) \
  X(cudnnGetVersion) X(cudnnGetCudartVersion) X(cudnnGetErrorString) X(cudnnGetLastErrorString) \
  X(cudnnCreate) X(cudnnDestroy) X(cudnnSetStream) \
  X(cudnnCreateTensorDescriptor) X(cudnnDestroyTensorDescriptor) \
  X(cudnnSetTensorNdDescriptor) X(cudnnSetTensorNdDescriptorEx) \
  X(cudnnCreateFilterDescriptor) X(cudnnDestroyFilterDescriptor) X(cudnnSetFilterNdDescriptor) \
  X(cudnnCreateConvolutionDescriptor) X(cudnnDestroyConvolutionDescriptor) \
  X(cudnnSetConvolutionNdDescriptor) X(cudnnSetConvolutionGroupCount) X(cudnnSetConvolutionMathType) \
  X(cudnnGetConvolutionNdForwardOutputDim) \
  X(cudnnGetConvolutionForwardAlgorithm_v7) X(cudnnGetConvolutionForwardWorkspaceSize) \
  X(cudnnGetConvolutionBackwardDataAlgorithm_v7) X(cudnnGetConvolutionBackwardDataWorkspaceSize) \
  X(cudnnGetConvolutionBackwardFilterAlgorithm_v7) X(cudnnGetConvolutionBackwardFilterWorkspaceSize) \
  X(cudnnConvolutionForward) X(cudnnConvolutionBackwardData) X(cudnnConvolutionBackwardFilter) \
  X(cudnnBackendCreateDescriptor) X(cudnnBackendDestroyDescriptor) X(cudnnBackendSetAttribute) \
  X(cudnnBackendGetAttribute) X(cudnnBackendFinalize) X(cudnnBackendExecute) \
  X(cudnnCreateDropoutDescriptor) X(cudnnDestroyDropoutDescriptor) X(cudnnSetDropoutDescriptor) \
  X(cudnnRestoreDropoutDescriptor) X(cudnnDropoutGetStatesSize) X(cudnnDropoutGetReserveSpaceSize) \
  X(cudnnDropoutForward) X(cudnnDropoutBackward) \
  X(cudnnCreateRNNDescriptor) X(cudnnDestroyRNNDescriptor) X(cudnnSetRNNDescriptor_v8) \
  X(cudnnCreateRNNDataDescriptor) X(cudnnDestroyRNNDataDescriptor) X(cudnnSetRNNDataDescriptor) \
  X(cudnnGetRNNWeightSpaceSize) X(cudnnGetRNNWeightParams) X(cudnnGetRNNTempSpaceSizes) \
  X(cudnnRNNForward) X(cudnnRNNBackwardData_v8) X(cudnnRNNBackwardWeights_v8)

// CUDA 13's header renames cuEventElapsedTime to a _v2 of the same type. Every driver exports the plain name.
#define STRESSGPU_DRIVER_ENTRY_POINTS(X) \
  X(cuGetErrorName) X(cuMemcpyDtoDAsync_v2) X(cuMemsetD8Async) X(cuStreamSynchronize) X(cuLaunchHostFunc) \
  X(cuEventCreate) X(cuEventDestroy_v2) X(cuEventRecord) X(cuEventElapsedTime)
// clang-format on

#define STRESSGPU_DECLARE_ENTRY_POINT(name) decltype(&::name) name = nullptr;

namespace stressgpu {

struct LoadError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Driver {
  STRESSGPU_DRIVER_ENTRY_POINTS(STRESSGPU_DECLARE_ENTRY_POINT)
};

class Library : public std::enable_shared_from_this<Library> {
 public:
  Library(const std::string& cudnn_path, std::string driver_path);

  // Loads the driver on first use, so that cuDNN can be inspected on a machine with no driver.
  const Driver& driver() const;

  STRESSGPU_CUDNN_ENTRY_POINTS(STRESSGPU_DECLARE_ENTRY_POINT)

 private:
  std::string driver_path_;
  mutable std::mutex driver_mutex_;
  mutable Driver driver_;
  mutable bool driver_ready_ = false;
};

}  // namespace stressgpu
