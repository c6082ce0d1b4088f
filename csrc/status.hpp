// Turns a failing status into an exception that names the call.
#pragma once

#include <vector>

#include "library.hpp"

namespace stressgpu {

struct StatusError : std::runtime_error {
  StatusError(std::string failed_call, std::string status_name, int status_number, std::string text);

  std::string call;
  std::string status;
  int number;
  std::string last_error;          // from cudnnGetLastErrorString
  std::vector<std::string> notes;  // when a destroy call failed, and which others failed after it
};

StatusError describe_failure(const Library& library, const char* call, cudnnStatus_t status);
StatusError describe_failure(const Library& library, const char* call, CUresult status);

template <typename Status>
void check(const Library& library, const char* call, Status status) {
  if (status != Status{}) throw describe_failure(library, call, status);
}

}  // namespace stressgpu

#define CUDNN_CALL(library, name, ...) ::stressgpu::check(library, #name, (library).name(__VA_ARGS__))
#define DRIVER_CALL(library, name, ...) \
  ::stressgpu::check(library, #name, (library).driver().name(__VA_ARGS__))
