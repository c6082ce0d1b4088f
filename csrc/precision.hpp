// Maps stressgpu's data types to cuDNN's data, compute and math types.
#pragma once

#include <cudnn.h>

#include <cstddef>
#include <string>

namespace stressgpu {

struct Precision {
  cudnnDataType_t data;
  cudnnDataType_t compute;
  cudnnMathType_t math;
  size_t element_bytes;

  // Takes fp64, fp32, tf32, fp16, bf16 or int8.
  static Precision named(const std::string& name);

  // The scaling factors alpha and beta. They are doubles for fp64 data, and floats for every other type.
  const void* one() const;
  const void* zero() const;
  bool scales_in_double() const { return data == CUDNN_DATA_DOUBLE; }
};

}  // namespace stressgpu
