// The interface between the loop and an operation, such as a convolution or an RNN.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "stopwatch.hpp"

namespace stressgpu {

// For each operand, the first launch's device address and the distance to the next launch's.
using Bindings = std::map<std::string, std::pair<uintptr_t, size_t>, std::less<>>;
using Sizes = std::map<std::string, size_t>;

// The arguments of one launch of an operation. `index` is the launch's position in its batch.
struct Launch {
  const Bindings& bindings;
  size_t index;
  uint64_t seed;
  size_t& compute_calls;
  Stopwatch& stopwatch;

  uintptr_t address(std::string_view name) const {
    const auto found = bindings.find(name);
    if (found == bindings.end()) throw std::invalid_argument("no buffer is bound to " + std::string(name));
    return found->second.first + index * found->second.second;
  }
  void* operator[](std::string_view name) const { return reinterpret_cast<void*>(address(name)); }
};

class Operation {
 public:
  virtual ~Operation() = default;

  // Returns the size in bytes of each scratch buffer that the caller must provide.
  virtual Sizes scratch() const = 0;
  virtual void run(const Launch& launch) = 0;
};

}  // namespace stressgpu

// Makes, times and counts a cuDNN call that computes results. The caller must check each counted call.
#define COMPUTE_CALL(launch, library, name, ...)                                                 \
  ((launch).stopwatch.begin(), CUDNN_CALL(library, name, __VA_ARGS__), ++(launch).compute_calls, \
   (launch).stopwatch.end(#name))
