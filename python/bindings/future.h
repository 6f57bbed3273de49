// Binds a call that has a Future in both its forms.
#ifndef MUSTER_PYTHON_BINDINGS_FUTURE_H_
#define MUSTER_PYTHON_BINDINGS_FUTURE_H_

#include <functional>
#include <string>
#include <type_traits>
#include <utility>

#include "muster/future.h"
#include "python/bindings/casters.h"

namespace muster::python {

// muster.Future.
struct AnyFuture {
  std::function<bool(absl::Duration)> wait_for;
  std::function<nb::object()> result;
  std::function<void()> cancel;
  std::function<void(std::function<void()>)> on_ready;
};

inline constexpr auto kAsItIs = [](const auto& value) { return value; };

// Throws the error, or returns the value as `convert` makes it.
inline nb::object Finish(const absl::Status& status, const auto&) {
  Unwrap(status);
  return nb::none();
}
template <typename T>
nb::object Finish(const absl::StatusOr<T>& result, const auto& convert) {
  Unwrap(result.status());
  nb::object value =
      nb::steal(nb::detail::make_caster<decltype(convert(*result))>::from_cpp(
          convert(*result), nb::rv_policy::move, nullptr));
  if (!value.is_valid()) nb::raise_python_error();
  return value;
}

template <typename R, typename Convert>
struct Finished {
  using Type = decltype(std::declval<Convert>()(*std::declval<const R&>()));
};
template <typename Convert>
struct Finished<absl::Status, Convert> {
  using Type = nb::detail::void_type;
};

// An object that the signatures show as `Shown`, or as a future of that.
template <typename Shown, bool kFuture>
struct Typed {
  nb::object object;
};

// Adds NAME, which blocks, and NAME_async. `start` runs with or without the
// GIL.
template <typename Class, typename Self, typename R, typename... Args,
          typename Convert>
void DefineCall(Class& owner, const std::string& name,
                Future<R> (*start)(Self, Args...), Convert convert,
                const char* doc, const auto&... arguments) {
  using Shown = typename Finished<R, Convert>::Type;
  owner.def(
      name.c_str(),
      [start, convert](Self self, Args... args) {
        std::optional<R> result;
        Interruptibly([&] { result.emplace(start(self, args...).Get()); });
        return Typed<Shown, false>{Finish(result.value(), convert)};
      },
      arguments..., doc);
  owner.def((name + "_async").c_str(),
            [start, convert](Self self, Args... args) {
              const Future<R> future = start(self, args...);
              return Typed<Shown, true>{nb::cast(AnyFuture{
                  [future](absl::Duration timeout) {
                    return future.WaitFor(timeout);
                  },
                  [future, convert] {
                    const R* result = nullptr;
                    Interruptibly([&] { result = &future.Get(); });
                    return Finish(*result, convert);
                  },
                  [future] { future.Cancel(); },
                  [future](std::function<void()> run) {
                    future.OnReady([run = std::move(run)](const R&) { run(); });
                  }})};
            },
            arguments...,
            ("As `" + name + "`, but returns a future at once.").c_str());
}

}  // namespace muster::python

template <typename Shown, bool kFuture>
struct nanobind::detail::type_caster<muster::python::Typed<Shown, kFuture>> {
  using Typed = muster::python::Typed<Shown, kFuture>;
  NB_TYPE_CASTER(Typed, const_name<kFuture>("muster._core.Future[", "") +
                            make_caster<Shown>::Name +
                            const_name<kFuture>("]", ""))

  // NOLINTNEXTLINE(readability-identifier-naming)
  static handle from_cpp(const Typed& typed, rv_policy,
                         cleanup_list*) noexcept {
    return typed.object.inc_ref();
  }
};

#endif  // MUSTER_PYTHON_BINDINGS_FUTURE_H_
