// Records failed destroy calls, which happen in destructors and so cannot throw at once.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "status.hpp"

namespace stressgpu {

// Collects the failed destroy calls of one owner: a handle, a loop or a query. Each failure is reported
// once, in the first of these ways that is possible:
//   1. The call during which it happened throws it, unless that call throws an error of its own.
//   2. The owner's close() throws it.
//   3. If the owner no longer exists, the close() of its handle throws it.
//   4. If the handle is gone too, it goes to the `report_unowned` function.
// No other call throws it. A scope is for one thread at a time, but a child may be destroyed on any thread.
class Scope {
 public:
  using Reporter = std::function<void(const StatusError&)>;

  // `owner` is a phrase for messages, such as "a loop".
  Scope(const char* owner, std::shared_ptr<const Library> library, Reporter report_unowned);
  Scope(const char* owner, std::shared_ptr<Scope> parent);
  ~Scope();

  const Library& library() const { return *library_; }

  template <typename Status>
  void record_destroy(const char* call, Status status) {
    if (status != Status{}) merge(recent_, describe_failure(*library_, call, status));
  }

  // Throws the failures of the call that is in progress, if there are any.
  void throw_recent() {
    if (recent_) throw *std::exchange(recent_, std::nullopt);
  }
  // Keeps those failures for throw_all(), because the call in progress throws another error.
  void postpone_recent();
  // Throws every failure that is not yet reported. This is the last step of the owner's close().
  void throw_all();
  // Takes over the failure of a cudnnDestroy that ran because this owner was the handle's last user.
  void take_recent_from_parent();

 private:
  // The first failure. Later ones become its notes.
  using Failures = std::optional<StatusError>;

  static void merge(Failures& into, Failures more);
  void postpone(Failures failures);
  Failures take_all();

  const char* owner_;
  std::shared_ptr<const Library> library_;
  std::shared_ptr<Scope> parent_;
  Reporter report_unowned_;
  Failures recent_;
  std::mutex postponed_mutex_;
  Failures postponed_;
};

}  // namespace stressgpu
