#include "destroy_errors.hpp"

#include <algorithm>

namespace stressgpu {
namespace {

// Skips duplicates, since every destroy call can fail in the same way once the CUDA context is lost.
void add_note(StatusError& error, const std::string& note) {
  auto& notes = error.notes;
  if (std::find(notes.begin(), notes.end(), note) == notes.end()) notes.push_back(note);
}

}  // namespace

Scope::Scope(const char* owner, std::shared_ptr<const Library> library, Reporter report_unowned)
    : owner_(owner), library_(std::move(library)), report_unowned_(std::move(report_unowned)) {}

Scope::Scope(const char* owner, std::shared_ptr<Scope> parent)
    : owner_(owner), library_(parent->library_), parent_(std::move(parent)) {}

Scope::~Scope() {
  postpone_recent();
  if (!postponed_) return;
  if (parent_) {
    parent_->postpone(std::move(postponed_));
  } else {
    report_unowned_(*postponed_);
  }
}

void Scope::postpone_recent() {
  if (!recent_) return;
  add_note(*recent_, std::string("it failed earlier, during the clean-up of ") + owner_);
  postpone(std::exchange(recent_, std::nullopt));
}

void Scope::throw_all() {
  if (const auto failures = take_all()) throw *failures;
}

void Scope::take_recent_from_parent() { merge(recent_, std::exchange(parent_->recent_, std::nullopt)); }

void Scope::merge(Failures& into, Failures more) {
  if (!more) return;
  if (!into) {
    into = std::move(more);
    return;
  }
  add_note(*into, std::string("later, ") + more->what());
  for (const auto& note : more->notes) add_note(*into, note);
}

void Scope::postpone(Failures failures) {
  const std::lock_guard lock(postponed_mutex_);
  merge(postponed_, std::move(failures));
}

Scope::Failures Scope::take_all() {
  const std::lock_guard lock(postponed_mutex_);
  merge(postponed_, std::exchange(recent_, std::nullopt));
  return std::exchange(postponed_, std::nullopt);
}

}  // namespace stressgpu
