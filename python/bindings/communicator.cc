#include "muster/communicator.h"

#include <nanobind/stl/tuple.h>

#include <bit>

#include "python/bindings/arrays.h"
#include "wire/error.h"
#include "wire/text.h"

namespace muster::python {
namespace {

using Held = Blocking<Communicator>;
using Self = const Held&;
using Array = nb::handle;
using List = const std::optional<std::vector<nb::handle>>&;
using HeldWork = Blocking<Work>;
using Op = const std::string&;

ReduceOp ToOp(Op name) {
  using enum ReduceOp;
  for (const ReduceOp op : {kSum, kProduct, kMin, kMax, kAverage}) {
    if (name == NameOf(op)) return op;
  }
  Unwrap(wire::Invalid("there is no reduction ", wire::Quote(name),
                       "; use sum, product, min, max or average"));
  return kSum;
}

// What an argument is in C++.
Buffer Convert(Arrays& arrays, Array array) { return arrays.Take(array); }
std::vector<Buffer> Convert(Arrays& arrays, List list) {
  return arrays.TakeAll(list);
}
ReduceOp Convert(Arrays&, Op op) { return ToOp(op); }
int Convert(Arrays&, int rank) { return rank; }
std::vector<Transfer> Convert(
    Arrays& arrays,
    const std::vector<std::tuple<std::string, Array, int>>& transfers) {
  return Each([&](const auto& each) {
    const auto& [verb, array, peer] = each;
    if (verb != "send" && verb != "recv") {
      Unwrap(wire::Invalid(wire::Quote(verb),
                           " is neither \"send\" nor \"recv\""));
    }
    return Transfer{arrays.Take(array), peer, verb == "send"};
  })(transfers);
}

// Adds NAME, which blocks, and NAME_async. `start` takes the communicator, the
// converted `Args` and a stream.
template <typename... Args>
void Define(nb::class_<Held>& owner, const std::string& name, auto start,
            const char* doc, const auto&... arguments) {
  const auto run = [start](Self self, std::optional<uintptr_t> stated,
                           const auto& then, Args... args) {
    Arrays arrays((std::is_same_v<Args, Op> || ...));
    const auto converted = std::tuple{Convert(arrays, args)...};
    Stream stream = arrays.stream(stated);
    Interruptibly([&] {
      then(std::apply(
          [&](const auto&... each) {
            return std::invoke(start, *self, each..., stream);
          },
          converted));
    });
  };
  const auto stream = "stream"_a = nb::none();
  owner.def(
      name.c_str(),
      [run](Self self, Args... args, std::optional<uintptr_t> stated) {
        absl::Status status;
        run(
            self, stated, [&](const Work& work) { status = work.Wait(); },
            args...);
        Unwrap(status);
      },
      arguments..., nb::kw_only(), stream, doc);
  owner.def((name + "_async").c_str(),
            [run](Self self, Args... args, std::optional<uintptr_t> stated) {
              std::optional<HeldWork> begun;
              run(
                  self, stated,
                  [&](Work work) { begun.emplace(std::move(work)); }, args...);
              return std::move(begun).value();
            },
            arguments..., nb::kw_only(), stream,
            ("As `" + name +
             "`, but returns at once. Leave the arrays alone until the work "
             "has ended.")
                .c_str());
}

void BindReductions(nb::class_<Held>& comm) {
  const auto op = "op"_a = "sum";
  Define<Array, Op>(
      comm, "all_reduce",
      [](Communicator& self, const Buffer& data, ReduceOp how, Stream stream) {
        return self.AllReduce(data, how, stream);
      },
      R"(Collective. Replaces `array` by the reduction of everyone's.

Args:
    array: Of the same type and shape on all ranks.
    op: "sum", "product", "min", "max" or "average".
    stream: A cudaStream_t, as an int. Else the framework's current stream.

Example:
    >>> x = np.array([1, 2]) * 10**rank
    >>> comm.all_reduce(x); x
    array([11, 22])  # Rank 0
    array([11, 22])  # Rank 1
)",
      "array"_a, op);
  Define<Array, Op, int>(
      comm, "reduce",
      [](Communicator& self, const Buffer& data, ReduceOp how, int root,
         Stream stream) { return self.Reduce(data, how, root, stream); },
      R"(Collective. As `all_reduce`, but only the root's array changes.

Example:
    >>> x = np.array([rank + 2])
    >>> comm.reduce(x, "product", root=0); x
    array([6])  # Rank 0
    array([3])  # Rank 1
)",
      "array"_a, op, "root"_a = 0);
  Define<Array, Array, Op>(
      comm, "reduce_scatter", &Communicator::ReduceScatter,
      R"(Collective. Rank r gets the reduction of everyone's r-th part.

Example:
    >>> y = np.zeros(1, int)
    >>> comm.reduce_scatter(np.array([1, 2]) * 10**rank, y); y
    array([11])  # Rank 0
    array([22])  # Rank 1
)",
      "input"_a, "output"_a, op);
  Define<List, Array, Op>(
      comm, "reduce_scatter_list", &Communicator::ReduceScatterList,
      "Collective. As `reduce_scatter`, with an input for each rank.",
      "inputs"_a, "output"_a, op);
}

void BindMoves(nb::class_<Held>& comm) {
  const auto root = "root"_a = 0;
  Define<Array, int>(comm, "broadcast", &Communicator::Broadcast,
                     R"(Collective. Copies the root's array into everyone's.

Example:
    >>> x = np.array([rank, 7])
    >>> comm.broadcast(x, root=1); x
    array([1, 7])  # Rank 0
    array([1, 7])  # Rank 1
)",
                     "array"_a, root);
  Define<Array, Array>(
      comm, "all_gather", &Communicator::AllGather,
      R"(Collective. Fills `output` with everyone's input, by rank.

Example:
    >>> y = np.zeros(2, int)
    >>> comm.all_gather(np.array([rank + 5]), y); y
    array([5, 6])  # Rank 0
    array([5, 6])  # Rank 1
)",
      "input"_a, "output"_a);
  Define<Array, Array, int>(comm, "gather", &Communicator::Gather,
                            R"(Collective. As `all_gather`, at the root only.

Example:
    >>> y = np.zeros(2, int)
    >>> comm.gather(np.array([rank + 5]), y if rank == 1 else None, root=1); y
    array([0, 0])  # Rank 0
    array([5, 6])  # Rank 1
)",
                            "input"_a, "output"_a.none(), root);
  Define<Array, Array, int>(
      comm, "scatter", &Communicator::Scatter,
      R"(Collective. Rank r gets the r-th part of the root's input.

Example:
    >>> y = np.zeros(1, int)
    >>> comm.scatter(np.array([8, 9]) if rank == 0 else None, y, root=0); y
    array([8])  # Rank 0
    array([9])  # Rank 1
)",
      "input"_a.none(), "output"_a, root);
  Define<List, Array, int>(
      comm, "scatter_list", &Communicator::ScatterList,
      "Collective. As `scatter`, with an input for each rank.",
      "inputs"_a.none(), "output"_a, root);
  Define<Array, Array>(
      comm, "all_to_all", &Communicator::AllToAll,
      R"(Collective. Rank r's s-th input part becomes rank s's r-th output part.

Example:
    >>> y = np.zeros(2, int)
    >>> comm.all_to_all(np.array([1, 2]) * 10**rank, y); y
    array([ 1, 10])  # Rank 0
    array([ 2, 20])  # Rank 1
)",
      "input"_a, "output"_a);
  Define<List, List>(
      comm, "all_to_all_list", &Communicator::AllToAllList,
      "Collective. As `all_to_all`, with parts that may differ in size.",
      "inputs"_a, "outputs"_a);
  Define<>(comm, "barrier", &Communicator::Barrier,
           "Collective. Succeeds only if all have made the same calls so far.");
}

void BindTransfers(nb::class_<Held>& comm) {
  Define<Array, int>(
      comm, "send", &Communicator::ISend,
      "Sends to one rank. It may not end before that rank's `recv` has begun.",
      "array"_a, "to"_a);
  Define<Array, int>(comm, "recv", &Communicator::IRecv,
                     R"(Receives from one rank. Messages match in order.

Example:
    >>> x = np.array([rank + 4])
    >>> comm.send(x, 1) if rank == 0 else comm.recv(x, 0); x
    array([4])  # Rank 0
    array([4])  # Rank 1
)",
                     "array"_a, "source"_a);
  Define<const std::vector<std::tuple<std::string, Array, int>>&>(
      comm, "batch", &Communicator::Batch,
      R"(Makes sends and receives that depend on each other, as one operation.

Example:
    >>> x, y = np.array([rank]), np.zeros(1, int)
    >>> comm.batch([("send", x, 1 - rank), ("recv", y, 1 - rank)]); y
    array([1])  # Rank 0
    array([0])  # Rank 1
)",
      "transfers"_a);
}

void BindObjects(nb::class_<Held>& comm) {
  using Objects = const std::optional<std::vector<Json>>&;
  constexpr auto kTexts = [](Objects objects) {
    return objects ? Each(TextOf)(*objects) : Communicator::Strings();
  };
  comm.def(
          "broadcast_str",
          [](Self self, std::optional<Data> value, int root,
             std::optional<size_t> fixed_size) {
            if (!value && root == self->rank()) {
              Unwrap(wire::Invalid("the root gave None"));
            }
            return ToText(Block([&] {
              return self->BroadcastString(value.value_or(Data()), root,
                                           fixed_size);
            }));
          },
          "value"_a.none(), "root"_a = 0, "fixed_size"_a = nb::none(),
          "Collective. Returns the root's string; with a `fixed_size` in "
          "bytes, in one step.")
      .def(
          "broadcast_object_list",
          [kTexts](Self self, Objects objects, int root) {
            return Each(ToJson)(Block(
                [&] { return self->BroadcastStrings(kTexts(objects), root); }));
          },
          "objects"_a.none(), "root"_a = 0,
          R"(Collective. Returns the root's list, as in `Group.broadcast_object`.

Example:
    >>> comm.broadcast_object_list(["adam", {"rate": 0.1}] if rank == 0 else None)
    ['adam', {'rate': 0.1}]  # Rank 0
    ['adam', {'rate': 0.1}]  # Rank 1
)")
      .def(
          "all_gather_object",
          [](Self self, const Json& value) {
            return Each([](const Communicator::Strings& one) {
              return ToJson(one.empty() ? "" : one[0]);
            })(Block([&] { return self->AllGatherStrings({value.text}); }));
          },
          "value"_a.none(), R"(Collective. Returns everyone's value, by rank.

Example:
    >>> comm.all_gather_object([rank, None])
    [[0, None], [1, None]]  # Rank 0
    [[0, None], [1, None]]  # Rank 1
)")
      .def(
          "scatter_object_list",
          [kTexts](Self self, Objects objects, int root) {
            return ToJson(Block(
                [&] { return self->ScatterStrings(kTexts(objects), root); }));
          },
          "objects"_a.none(), "root"_a = 0,
          R"(Collective. Returns this rank's item of the root's list.

Example:
    >>> comm.scatter_object_list([1.5, "b"] if rank == 0 else None)
    1.5  # Rank 0
    'b'  # Rank 1
)");
}

void BindWork(nb::module_& module) {
  nb::class_<HeldWork>(
      module, "Work",
      R"(An operation that is under way. It keeps its arrays alive, even if dropped.

Example:
    >>> x = np.array([rank + 1])
    >>> work = comm.all_reduce_async(x, "max")
    >>> work.wait(); x
    array([2])  # Rank 0
    array([2])  # Rank 1
)")
      .def(
          "done",
          [](const HeldWork& self) {
            bool done = false;
            WithoutGil([&] { done = self->Poll(); });
            return done;
          },
          "Returns whether it has ended, well or not.")
      .def(
          "wait",
          [](const HeldWork& self, Timeout timeout) {
            Block([&] { return self->Wait(timeout); });
          },
          TimeoutArg(),
          "Blocks until it has ended. A timeout fails the communicator on all "
          "ranks.")
      .def(
          "order_before",
          [](const HeldWork& self, uintptr_t stream) {
            Block([&] {
              return self->OrderBefore(std::bit_cast<Stream>(stream));
            });
          },
          "stream"_a,
          "Makes what is later put on that cudaStream_t run after it. On a "
          "CPU, it waits.");
}

}  // namespace

void BindCommunicator(nb::module_& module) {
  BindWork(module);
  nb::class_<Held> comm(
      module, "Communicator",
      R"(Collectives on NumPy arrays and PyTorch or CuPy tensors, in place.

Arrays must be contiguous. All ranks must make the same collective calls in the
same order; a difference is an error on all. An error of an operation that has
begun is final: later calls raise the first cause.
)");
  comm.def(
          "__init__",
          [](Held* self, const Group& group,
             const std::optional<std::string>& backend,
             std::optional<int> device, Timeout timeout,
             std::optional<bool> check) {
            new (self) Held(Block([&] {
              return Communicator::Create(group, backend.value_or(""),
                                          {device, timeout, check});
            }));
          },
          "group"_a, "backend"_a = nb::none(), nb::kw_only(),
          "device"_a = nb::none(), TimeoutArg(), "check"_a = nb::none(),
          R"(Collective on `group`.

Args:
    group: Its members become the ranks.
    backend: "nccl", "gloo", "mpi" or "builtin". Else the best one for CPUs.
    device: The GPU. Else the worker's local rank, or 0 if it sees only one.
    timeout: For creation and for each operation.
    check: Compares each call between ranks before it runs. Else MUSTER_CHECK.
)")
      .def_prop_ro("rank", [](Self self) { return self->rank(); })
      .def_prop_ro("size", [](Self self) { return self->size(); })
      .def_prop_ro("backend", [](Self self) { return self->backend(); })
      .def_prop_ro(
          "device",
          [](Self self) {
            return self->device() == kHost ? std::nullopt
                                           : std::optional(self->device());
          },
          "The GPU, or None.")
      .def_prop_ro(
          "error", [](Self self) { return ToError(self->status()); },
          nb::sig("def error(self) -> muster._errors.Error | None"),
          "None, or the first cause of failure.")
      .def(
          "split",
          [](Self self, int color, int key) {
            std::optional<Communicator> part =
                Block([&] { return self->Split(color, key); });
            return part ? std::optional(Held(*std::move(part))) : std::nullopt;
          },
          "color"_a, "key"_a = 0, "Collective. As `Group.split`.")
      .def(
          "close", [](Self self) { Block([&] { return self->Close(); }); },
          "Collective. Waits for all work, and checks that all ranks made the "
          "same calls.");
  BindReductions(comm);
  BindMoves(comm);
  BindTransfers(comm);
  BindObjects(comm);
}

}  // namespace muster::python
