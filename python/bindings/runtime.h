// How muster's threads, waits and errors meet the interpreter.
#ifndef MUSTER_PYTHON_BINDINGS_RUNTIME_H_
#define MUSTER_PYTHON_BINDINGS_RUNTIME_H_

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <memory>
#include <optional>
#include <tuple>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace muster::python {

namespace nb = nanobind;

// Unless one says otherwise, all here need the GIL.

// Each adds a part of the module.
void BindRuntime(nb::module_& module);
void BindFuture(nb::module_& module);
void BindStore(nb::module_& module);
void BindGroup(nb::module_& module);
void BindWorker(nb::module_& module);
void BindCommunicator(nb::module_& module);
void BindLaunchers(nb::module_& module);

// The muster.Error for `status`, or None.
nb::object ToError(const absl::Status& status);

// Each throws that error, if there is one.
void Unwrap(const absl::Status& status);
template <typename T>
T Unwrap(absl::StatusOr<T> result) {
  Unwrap(result.status());
  return *std::move(result);
}

void WithoutGil(absl::FunctionRef<void()> run);

// The same, but if a signal's handler raises meanwhile, it ends muster's waits
// and throws that.
void Interruptibly(absl::FunctionRef<void()> run);

// Returns what `call` does, unwrapped.
template <typename Call>
auto Block(const Call& call) {
  std::optional<decltype(call())> result;
  Interruptibly([&] { result.emplace(call()); });
  return Unwrap(std::move(result).value());
}

// Runs `run` with the GIL, from a thread that lacks it, and prints what it
// raises. Does nothing once the interpreter is exiting.
void CallBack(absl::FunctionRef<void()> run);

// Has `release` called later, with the GIL. Does not need it, and never blocks
// on it, so that no thread of muster's waits for Python.
void ReleaseLater(void* object, void (*release)(void*));

// Keeps Python's `object` for any thread to let go of.
template <typename T>
std::shared_ptr<T> Hold(T object) {
  return {new T(std::move(object)), [](T* held) {
            ReleaseLater(held,
                         [](void* each) { delete static_cast<T*>(each); });
          }};
}

// For what may block when it is destroyed, and so in a forked child never is.
template <typename T>
class Blocking {
 public:
  explicit Blocking(T value) : value_(std::make_unique<T>(std::move(value))) {}
  Blocking(Blocking&& other) noexcept = default;
  ~Blocking() {
    if (getpid() != pid_) std::ignore = value_.release();
    if (value_ != nullptr) WithoutGil([this] { value_.reset(); });
  }

  T* operator->() const { return value_.get(); }
  T& operator*() const { return *value_; }

 private:
  std::unique_ptr<T> value_;
  pid_t pid_ = getpid();
};

}  // namespace muster::python

#endif  // MUSTER_PYTHON_BINDINGS_RUNTIME_H_
