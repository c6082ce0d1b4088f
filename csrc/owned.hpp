// RAII owners for cuDNN's handles and descriptors, and for CUDA events.
#pragma once

#include <memory>
#include <utility>

#include "destroy_errors.hpp"

namespace stressgpu {

// Creates one cuDNN or CUDA object, and destroys it. A failed destroy call is recorded in the scope.
template <typename Kind>
class Owned {
 public:
  template <typename... Arguments>
  explicit Owned(std::shared_ptr<Scope> scope, Arguments... arguments) : scope_(std::move(scope)) {
    Kind::create(scope_->library(), arguments..., &value_);
  }
  Owned(Owned&& other) noexcept : scope_(other.scope_), value_(std::exchange(other.value_, nullptr)) {}
  Owned& operator=(Owned&&) = delete;
  ~Owned() {
    if (value_) Kind::destroy(*scope_, value_);
  }

  typename Kind::Value get() const { return value_; }
  const Library& library() const { return scope_->library(); }
  const std::shared_ptr<Scope>& scope() const { return scope_; }

 private:
  std::shared_ptr<Scope> scope_;
  typename Kind::Value value_ = nullptr;
};

#define STRESSGPU_OWNED(Name, Type, create_call, destroy_call)                  \
  struct Name##Kind {                                                           \
    using Value = Type;                                                         \
    template <typename... Arguments>                                            \
    static void create(const Library& library, Arguments... arguments) {        \
      CUDNN_CALL(library, create_call, arguments...);                           \
    }                                                                           \
    static void destroy(Scope& scope, Value value) {                            \
      scope.record_destroy(#destroy_call, scope.library().destroy_call(value)); \
    }                                                                           \
  };                                                                            \
  using Name = Owned<Name##Kind>

STRESSGPU_OWNED(RawHandle, cudnnHandle_t, cudnnCreate, cudnnDestroy);
STRESSGPU_OWNED(TensorDescriptor, cudnnTensorDescriptor_t, cudnnCreateTensorDescriptor,
                cudnnDestroyTensorDescriptor);
STRESSGPU_OWNED(FilterDescriptor, cudnnFilterDescriptor_t, cudnnCreateFilterDescriptor,
                cudnnDestroyFilterDescriptor);
STRESSGPU_OWNED(ConvDescriptor, cudnnConvolutionDescriptor_t, cudnnCreateConvolutionDescriptor,
                cudnnDestroyConvolutionDescriptor);
STRESSGPU_OWNED(DropoutDescriptor, cudnnDropoutDescriptor_t, cudnnCreateDropoutDescriptor,
                cudnnDestroyDropoutDescriptor);
STRESSGPU_OWNED(RnnDescriptor, cudnnRNNDescriptor_t, cudnnCreateRNNDescriptor, cudnnDestroyRNNDescriptor);
STRESSGPU_OWNED(RnnDataDescriptor, cudnnRNNDataDescriptor_t, cudnnCreateRNNDataDescriptor,
                cudnnDestroyRNNDataDescriptor);
STRESSGPU_OWNED(BackendDescriptor, cudnnBackendDescriptor_t, cudnnBackendCreateDescriptor,
                cudnnBackendDestroyDescriptor);

struct DeviceEventKind {
  using Value = CUevent;
  static void create(const Library& library, Value* value) {
    DRIVER_CALL(library, cuEventCreate, value, CU_EVENT_DEFAULT);
  }
  static void destroy(Scope& scope, Value value) {
    scope.record_destroy("cuEventDestroy_v2", scope.library().driver().cuEventDestroy_v2(value));
  }
};
using DeviceEvent = Owned<DeviceEventKind>;

// A cuDNN handle that is bound to one stream, and the scope for the descriptors that are created with it.
class Handle {
 public:
  Handle(std::shared_ptr<Scope> scope, cudaStream_t stream)
      : scope_(std::move(scope)), raw_(std::make_shared<RawHandle>(scope_)), stream_(stream) {
    CUDNN_CALL(library(), cudnnSetStream, get(), stream_);
  }

  // Returns the same cuDNN handle with a new child scope, for use by one loop or query.
  Handle shared_with(const char* owner) const {
    Handle shared = *this;
    shared.scope_ = std::make_shared<Scope>(owner, scope_);
    return shared;
  }

  cudnnHandle_t get() const { return raw_->get(); }
  cudaStream_t stream() const { return stream_; }
  const Library& library() const { return scope_->library(); }
  const std::shared_ptr<Scope>& scope() const { return scope_; }

 private:
  std::shared_ptr<Scope> scope_;
  std::shared_ptr<RawHandle> raw_;
  cudaStream_t stream_;
};

}  // namespace stressgpu
