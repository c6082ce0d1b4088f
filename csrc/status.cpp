#include "status.hpp"

#include <array>

namespace stressgpu {

StatusError::StatusError(std::string failed_call, std::string status_name, int status_number,
                         std::string text)
    : std::runtime_error(failed_call + " returned " + status_name),
      call(std::move(failed_call)),
      status(std::move(status_name)),
      number(status_number),
      last_error(std::move(text)) {}

StatusError describe_failure(const Library& library, const char* call, cudnnStatus_t status) {
  // cuDNN clears this text when it is read, so a later failure cannot show it again.
  std::array<char, 4096> text{};
  library.cudnnGetLastErrorString(text.data(), text.size() - 1);
  return {call, library.cudnnGetErrorString(status), static_cast<int>(status), text.data()};
}

StatusError describe_failure(const Library& library, const char* call, CUresult status) {
  const char* name = nullptr;
  const bool named = library.driver().cuGetErrorName(status, &name) == CUDA_SUCCESS;
  return {call, named ? name : "CUDA_ERROR_UNKNOWN", static_cast<int>(status), ""};
}

}  // namespace stressgpu
