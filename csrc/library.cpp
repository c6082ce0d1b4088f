#include "library.hpp"

#include <dlfcn.h>

namespace stressgpu {
namespace {

// The library is never closed, because cuDNN and the driver both keep threads and exit handlers.
void* open_library(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) throw LoadError(dlerror());
  return library;
}

template <typename Function>
void resolve(void* library, const char* name, Function& entry) {
  entry = reinterpret_cast<Function>(dlsym(library, name));
  if (!entry) throw LoadError(std::string("the library has no function ") + name);
}

}  // namespace

Library::Library(const std::string& cudnn_path, std::string driver_path)
    : driver_path_(std::move(driver_path)) {
  void* library = open_library(cudnn_path);
  resolve(library, "cudnnGetVersion", cudnnGetVersion);
  // The format changed in cuDNN 9: version 8.9.7 is 8907, and version 9.10.2 is 91002.
  const size_t version = cudnnGetVersion();
  if (version < 90000 || version >= 100000) {
    const size_t major = version < 10000 ? version / 1000 : version / 10000;
    throw LoadError(cudnn_path + " is cuDNN " + std::to_string(major) + "; only cuDNN 9 is supported");
  }
#define X(name) resolve(library, #name, name);
  STRESSGPU_CUDNN_ENTRY_POINTS(X)
#undef X
}

const Driver& Library::driver() const {
  const std::lock_guard lock(driver_mutex_);
  if (!driver_ready_) {
    void* library = open_library(driver_path_);
#define X(name) resolve(library, #name, driver_.name);
    STRESSGPU_DRIVER_ENTRY_POINTS(X)
#undef X
    driver_ready_ = true;
  }
  return driver_;
}

}  // namespace stressgpu
