#include "python/bindings/future.h"

#include <nanobind/typing.h>

#include "muster/interrupt.h"

namespace muster::python {

void BindFuture(nb::module_& module) {
  module.attr("T") = nb::type_var("T");
  nb::class_<AnyFuture>(
      module, "Future", nb::is_generic(),
      nb::sig("class Future(typing.Generic[T])"),
      R"(A call that is under way, and goes on if this is dropped.

Example:
    >>> sums = [store.add_async(f"n{rank}", 1) for _ in range(3)]
    >>> [each.result() for each in sums]
    [1, 2, 3]  # Rank 0
    [1, 2, 3]  # Rank 1
)")
      .def(
          "done",
          [](const AnyFuture& self) {
            return self.wait_for(absl::ZeroDuration());
          },
          "Returns whether the call has ended, and does not block.")
      .def(
          "wait",
          [](const AnyFuture& self, absl::Duration timeout) {
            bool done = false;
            Interruptibly(
                [&] { done = Interruptible::Await(timeout, self.wait_for); });
            return done;
          },
          "timeout"_a,
          "Blocks for up to `timeout`, and returns whether the call has ended.")
      .def(
          "result", [](const AnyFuture& self) { return self.result(); },
          nb::sig("def result(self) -> T"),
          "Blocks until the call has ended, and returns or raises its outcome.")
      .def(
          "cancel", [](const AnyFuture& self) { self.cancel(); },
          "Asks the coordinator to end the call. A round then fails for all.")
      .def(
          "add_done_callback",
          [](nb::pointer_and_handle<AnyFuture> self, nb::callable callback) {
            self.p->on_ready([held = Hold(std::pair(std::move(callback),
                                                    nb::borrow(self.h)))] {
              CallBack([&] { held->first(held->second); });
            });
          },
          "callback"_a,
          nb::sig("def add_done_callback(self, callback: "
                  "collections.abc.Callable[[Future[T]], object]) -> None"),
          "Has `callback` called with this future once it is done, on a thread "
          "of muster's.");
}

}  // namespace muster::python
