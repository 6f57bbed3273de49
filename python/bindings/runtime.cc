#include "python/bindings/runtime.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <vector>

#include "absl/base/no_destructor.h"
#include "muster/errors.h"
#include "muster/interrupt.h"
#include "python/bindings/casters.h"
#include "transport/grpc_carrier.h"
#include "wire/version.h"

namespace muster::python {
namespace {

using Garbage = std::vector<std::pair<void*, void (*)(void*)>>;

std::mutex garbage_mutex;
absl::NoDestructor<Garbage> garbage;
std::atomic<bool> has_garbage = false;
std::atomic<bool> exiting = false;
uint64_t main_thread = 0;

int CollectGarbage(void* = nullptr) {
  if (!has_garbage) return 0;
  Garbage taken;
  {
    const std::scoped_lock lock(garbage_mutex);
    taken.swap(*garbage);
    has_garbage = false;
  }
  for (const auto& [object, release] : taken) release(object);
  return 0;
}

// An exiting interpreter ends a thread that asks for the GIL by unwinding it,
// which would abort the process. Such a thread sleeps here instead.
void TakeGil(absl::FunctionRef<void()> take) {
  struct Trap {
    ~Trap() {
      while (armed) pause();  // NOLINT(bugprone-infinite-loop)
    }
    bool armed = true;
  } trap;
  take();
  trap.armed = false;
}

}  // namespace

nb::object ToError(const absl::Status& status) {
  if (status.ok()) return nb::none();
  return nb::module_::import_("muster._errors")
      .attr("make")(static_cast<int>(status.code()), ToText(status.message()),
                    MissingRanks(status));
}

void Unwrap(const absl::Status& status) {
  if (status.ok()) return;
  const nb::object error = ToError(status);
  PyErr_SetObject(error.type().ptr(), error.ptr());
  nb::raise_python_error();
}

void WithoutGil(absl::FunctionRef<void()> run) {
  PyThreadState* const thread = PyEval_SaveThread();
  run();
  TakeGil([thread] { PyEval_RestoreThread(thread); });
}

void Interruptibly(absl::FunctionRef<void()> run) {
  std::optional<nb::python_error> raised;
  std::optional<Interruptible> interruptible;
  // Python runs signals' handlers on that thread alone.
  if (PyThread_get_thread_ident() == main_thread) {
    interruptible.emplace([&raised] {
      const nb::gil_scoped_acquire gil;
      if (PyErr_CheckSignals() != 0) raised.emplace();
      return raised.has_value();
    });
  }
  WithoutGil(run);
  interruptible.reset();
  CollectGarbage();
  if (raised) throw *std::move(raised);
}

void CallBack(absl::FunctionRef<void()> run) {
  if (exiting) return;
  PyGILState_STATE state{};
  TakeGil([&] { state = PyGILState_Ensure(); });
  try {
    run();
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("a callback of muster");
  }
  PyGILState_Release(state);
}

void ReleaseLater(void* object, void (*release)(void*)) {
  const std::scoped_lock lock(garbage_mutex);
  garbage->emplace_back(object, release);
  if (!has_garbage.exchange(true) && !exiting) {
    Py_AddPendingCall(CollectGarbage, nullptr);
  }
}

void BindRuntime(nb::module_& module) {
  nb::set_leak_warnings(false);
  transport::PollGrpcDirectly();
  transport::QuietGrpcLogs();
  main_thread = nb::cast<uint64_t>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  const auto unlock = [] { garbage_mutex.unlock(); };
  pthread_atfork([] { garbage_mutex.lock(); }, unlock,
                 [] {
                   garbage_mutex.unlock();
                   main_thread = PyThread_get_thread_ident();
                 });
  // It runs after the handlers that are registered later, which leave the jobs.
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([] {
    const std::scoped_lock lock(garbage_mutex);
    exiting = true;
  }));
  module.attr("version") = wire::kVersion;
}

}  // namespace muster::python

NB_MODULE(_core, module) {         // NOLINT
  using namespace muster::python;  // NOLINT(google-build-using-namespace)
  for (const auto bind : {BindRuntime, BindFuture, BindStore, BindGroup,
                          BindWorker, BindCommunicator, BindLaunchers}) {
    bind(module);
  }
}
