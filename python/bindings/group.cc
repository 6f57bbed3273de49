#include "muster/group.h"

#include "absl/strings/str_cat.h"
#include "client/group_state.h"
#include "python/bindings/future.h"

namespace muster::python {
namespace {

using Self = const Group&;

Group::Async<std::string> Broadcast(Self self, std::optional<Data> value,
                                    int root, Timeout timeout) {
  if (value || root != self.rank()) {
    return self.BroadcastAsync(value.value_or(Data()), root, timeout);
  }
  v1::Arrive arrive;
  arrive.set_kind(v1::Arrive::KIND_BROADCAST);
  arrive.set_root(root);
  arrive.add_values();
  *arrive.mutable_refusal() =
      wire::ToProto(wire::Invalid("the root gave None"));
  return self.state().Arrive<absl::StatusOr<std::string>>(
      std::move(arrive), timeout, internal::TakeValue);
}

void BindRounds(nb::class_<Group>& group) {
  DefineCall(
      group, "barrier",
      +[](Self self, Timeout timeout) { return self.BarrierAsync(timeout); },
      kAsItIs,
      R"(Collective. Returns once all members have called it.

Raises:
    DeadlineExceeded: For all, if one's `timeout` passes first. Its
        `missing_ranks` says who had not come.
)",
      TimeoutArg());
  DefineCall(group, "broadcast", Broadcast, ToBytes,
             "Collective. Returns the root's bytes; the others may give None.",
             "value"_a.none(), "root"_a = 0, TimeoutArg());
  DefineCall(group, "broadcast_str", Broadcast, ToText,
             R"(Collective. Returns the root's string.

Example:
    >>> world.broadcast_str("run-7" if rank == 0 else None, root=0)
    'run-7'  # Rank 0
    'run-7'  # Rank 1
)",
             "value"_a.none(), "root"_a = 0, TimeoutArg());
}

// The rounds in which each rank has a part of its own.
void BindParts(nb::class_<Group>& group) {
  DefineCall(
      group, "gather",
      +[](Self self, Data value, int root, Timeout timeout) {
        return self.GatherAsync(value, root, timeout);
      },
      Each(ToBytes),
      R"(Collective. Returns everyone's bytes at the root, by rank.

Example:
    >>> world.gather(f"r{rank}", root=1)
    []  # Rank 0
    [b'r0', b'r1']  # Rank 1
)",
      "value"_a, "root"_a = 0, TimeoutArg());
  DefineCall(
      group, "all_gather",
      +[](Self self, Data value, Timeout timeout) {
        return self.AllGatherAsync(value, timeout);
      },
      Each(ToBytes), R"(Collective. Returns everyone's bytes, by rank.

Example:
    >>> world.all_gather(f"r{rank}")
    [b'r0', b'r1']  # Rank 0
    [b'r0', b'r1']  # Rank 1
)",
      "value"_a, TimeoutArg());
  DefineCall(
      group, "concatenate",
      +[](Self self, Data value, Timeout timeout) {
        return self.ConcatenateAsync(value, timeout);
      },
      ToBytes, R"(Collective. Returns everyone's bytes end to end, by rank.

In a large group that costs far less than `all_gather`'s list.

Example:
    >>> world.concatenate(f"r{rank}")
    b'r0r1'  # Rank 0
    b'r0r1'  # Rank 1
)",
      "value"_a, TimeoutArg());
  DefineCall(
      group, "scatter",
      +[](Self self, const std::optional<std::vector<Data>>& values, int root,
          Timeout timeout) {
        return self.ScatterAsync(
            values ? Each(ToString)(*values) : Group::Parts(), root, timeout);
      },
      ToBytes, R"(Collective. Returns this rank's part of the root's list.

Example:
    >>> world.scatter([b"a", b"b"] if rank == 0 else None, root=0)
    b'a'  # Rank 0
    b'b'  # Rank 1
)",
      "values"_a.none(), "root"_a = 0, TimeoutArg());
}

void BindObjects(nb::class_<Group>& group) {
  DefineCall(
      group, "broadcast_object",
      +[](Self self, const Json& value, int root, Timeout timeout) {
        return self.BroadcastAsync(value.text, root, timeout);
      },
      ToJson, R"(Collective. Returns the root's value, which travels as JSON.

Raises:
    InvalidArgument: For all, if the value is not made of None, bool, int, float,
        str, list, tuple and dict with str keys. A tuple arrives as a list.

Example:
    >>> world.broadcast_object({"rate": 0.1} if rank == 0 else None, root=0)
    {'rate': 0.1}  # Rank 0
    {'rate': 0.1}  # Rank 1
)",
      "value"_a.none(), "root"_a = 0, TimeoutArg());
  DefineCall(
      group, "all_gather_object",
      +[](Self self, const Json& value, Timeout timeout) {
        return self.AllGatherAsync(value.text, timeout);
      },
      Each(ToJson),
      "Collective. Returns everyone's value by rank, as in `broadcast_object`.",
      "value"_a.none(), TimeoutArg());
}

void BindMembers(nb::class_<Group>& group) {
  DefineCall(
      group, "split",
      +[](Self self, int color, int key, Timeout timeout) {
        return self.SplitAsync(color, key, timeout);
      },
      kAsItIs,
      R"(Collective. Members of one color form a group, ordered by key and then by rank.

Returns:
    This member's group, or None for a negative color.

Example:
    >>> world.split(color=0, key=-rank).rank
    1  # Rank 0
    0  # Rank 1
)",
      "color"_a, "key"_a = 0, TimeoutArg());
  DefineCall(
      group, "subgroup",
      +[](Self self, const std::vector<int>& ranks, Timeout timeout) {
        return self.SubgroupAsync(ranks, timeout);
      },
      kAsItIs,
      "Collective among `ranks` only, which become ranks 0, 1, ... in that "
      "order.",
      "ranks"_a, TimeoutArg());
  DefineCall(
      group, "members",
      +[](Self self, Timeout timeout) { return self.MembersAsync(timeout); },
      kAsItIs, "Fetches the members, by rank. It is not collective.",
      TimeoutArg());
}

}  // namespace

void BindGroup(nb::module_& module) {
  nb::class_<MemberInfo>(module, "MemberInfo", "Where a member runs.")
      .def_ro("world_rank", &MemberInfo::world_rank)
      .def_ro("host", &MemberInfo::host)
      .def_ro("pid", &MemberInfo::pid)
      .def_ro("local_rank", &MemberInfo::local_rank)
      .def_ro("host_rank", &MemberInfo::host_rank)
      .def("__repr__", [](const MemberInfo& self) {
        return absl::StrCat("<rank ", self.world_rank, " on host ", self.host,
                            ", pid ", self.pid, ">");
      });

  nb::class_<Group> group(module, "Group",
                          R"(An ordered set of the members of one generation.

All members must make the same collective calls in the same order. Each succeeds
for all or fails for all.
)");
  group.def_prop_ro("rank", &Group::rank)
      .def_prop_ro("size", &Group::size)
      .def_prop_ro("generation", &Group::generation)
      .def_prop_ro("store", &Group::store,
                   "The group's own store, which starts empty.")
      .def_prop_ro(
          "error", [](Self self) { return ToError(self.status()); },
          nb::sig("def error(self) -> muster._errors.Error | None"),
          "None until the group or its generation fails, and then the first "
          "cause.")
      .def(
          "with_label",
          [](Self self, Data label) { return self.WithLabel(label); },
          "label"_a,
          "Returns a view whose rounds carry `label`, which ranks must agree "
          "on.")
      .def(
          "on_failure",
          [](Self self, nb::callable callback) {
            self.OnFailure(
                [held = Hold(std::move(callback))](const absl::Status& cause) {
                  CallBack([&] { (*held)(ToError(cause)); });
                });
          },
          "callback"_a,
          nb::sig("def on_failure(self, callback: "
                  "collections.abc.Callable[[muster._errors.Error], object]) "
                  "-> None"),
          "Has `callback` called once with that cause, on a thread of "
          "muster's.")
      .def("__repr__", [](Self self) {
        return absl::StrCat("<muster.Group: rank ", self.rank(), " of ",
                            self.size(), ", generation ", self.generation(),
                            ">");
      });
  BindRounds(group);
  BindParts(group);
  BindObjects(group);
  BindMembers(group);
}

}  // namespace muster::python
