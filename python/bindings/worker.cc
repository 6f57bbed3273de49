#include "muster/worker.h"

#include <nanobind/stl/filesystem.h>

#include "absl/strings/str_cat.h"
#include "python/bindings/future.h"
#include "wire/text.h"

namespace muster::python {
namespace {

using Held = Blocking<Worker>;
using Self = const Held&;
using Text = std::optional<std::string>;
using Count = std::optional<int>;
using Path = std::filesystem::path;

// The workers that have not left, so that dropping a name does not end one.
nb::handle joined;

// How the others hear of an exception, or of a message.
absl::Status ToStatus(nb::handle error) {
  const nb::object text =
      nb::module_::import_("muster._errors").attr("describe")(error);
  return text.is_none() ? absl::OkStatus()
                        : absl::UnknownError(nb::cast<std::string>(text));
}

absl::Status Leave(nb::handle self, nb::handle error, absl::Duration timeout) {
  const absl::Status cause = ToStatus(error);
  Worker& worker = *nb::cast<Self>(self);
  absl::Status status;
  Interruptibly([&] { status = worker.Leave(cause, timeout); });
  // Its destructor would wait for a callback that is stuck.
  if (!absl::IsDeadlineExceeded(status)) joined.attr("discard")(self);
  return status;
}

void LeaveAll() {
  const nb::object error =
      nb::getattr(nb::module_::import_("sys"), "last_value", nb::none());
  // At a prompt, that is merely the last mistake.
  const bool crashed = !nb::hasattr(nb::module_::import_("sys"), "ps1");
  for (const nb::handle worker : nb::list(joined)) {
    const absl::Status status =
        Leave(worker, crashed ? error : nb::none(), absl::Seconds(10));
    if (absl::IsDeadlineExceeded(status)) wire::Log(status.message());
  }
}

nb::typed<nb::object, Held> Join(const Text& coordinator, const Text& job,
                                 Count size, Count rank, Timeout timeout,
                                 Count min_size, Count multiple, int spares,
                                 Timeout call_timeout, Timeout rejoin_within,
                                 Timeout evict_stuck_after,
                                 Count depart_on_signal, const Text& host,
                                 const std::optional<Path>& credential,
                                 std::optional<bool> insecure,
                                 const std::vector<std::string>& admit) {
  JoinOptions options{.coordinator = coordinator.value_or(""),
                      .job = job.value_or(""),
                      .size = size.value_or(0),
                      .rank = rank,
                      .min_size = min_size.value_or(0),
                      .multiple = multiple.value_or(0),
                      .spares = spares,
                      .timeout = timeout,
                      .rejoin_within = rejoin_within,
                      .evict_stuck_after = evict_stuck_after,
                      .depart_on_signal = depart_on_signal.value_or(0),
                      .host = host.value_or(""),
                      .credential = credential.value_or(""),
                      .insecure = insecure,
                      .admit = admit};
  if (call_timeout) options.call_timeout = *call_timeout;
  nb::object worker =
      nb::cast(Held(Block([&] { return Worker::Join(options); })));
  joined.attr("add")(worker);
  return worker;
}

void BindValues(nb::module_& module) {
  nb::class_<Placement>(
      module, "Placement",
      "A worker's place in a generation, and what changed since the last.")
      .def_ro("generation", &Placement::generation)
      .def_ro("rank", &Placement::rank)
      .def_ro("size", &Placement::size)
      .def_ro("local_rank", &Placement::local_rank)
      .def_ro("local_size", &Placement::local_size)
      .def_ro("host_rank", &Placement::host_rank)
      .def_ro("host_count", &Placement::host_count)
      .def_ro("former_rank", &Placement::former_rank, "None for a newcomer.")
      .def_ro("newcomers", &Placement::newcomers,
              "The ranks of those who were not in the last generation.")
      .def_ro("departed", &Placement::departed,
              "The former ranks of those who are gone.")
      .def_ro("departures", &Placement::departures, "Why, for the first 16.")
      .def_ro("committed_step", &Placement::committed_step,
              "The last step that the job committed.");
  nb::class_<StepOutcome>(module, "StepOutcome",
                          "The same for all members, but for `depart`.")
      .def_ro("committed", &StepOutcome::committed,
              "Whether all voted for the step.")
      .def_ro("vetoes", &StepOutcome::vetoes, "The ranks that did not.")
      .def_ro("reform", &StepOutcome::reform,
              "Whether all are to rejoin now, as members come or go.")
      .def_ro("depart", &StepOutcome::depart,
              "Whether this member is to leave instead.");
}

void BindStep(nb::class_<Held>& worker) {
  DefineCall(
      worker, "step",
      +[](Self self, int64_t step, bool vote, Timeout timeout) {
        return self->StepAsync(step, vote, timeout);
      },
      kAsItIs, R"(Collective. Commits `step` if all vote for it.

All get the same outcome even if one dies meanwhile. A running job grows and
shrinks on purpose only here.

Example:
    >>> worker.step(5, vote=rank == 0).vetoes
    [1]  # Rank 0
    [1]  # Rank 1
)",
      "step"_a, "vote"_a = true, TimeoutArg());
}

void BindLeaving(nb::class_<Held>& worker) {
  joined = nb::set().release();
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(LeaveAll));
  worker
      .def(
          "leave",
          [](nb::handle self, nb::handle error, absl::Duration timeout) {
            Unwrap(Leave(self, error, timeout));
          },
          "error"_a = nb::none(), "timeout"_a = 10.0,
          nb::sig("def leave(self, error: BaseException | str | None = None, "
                  "timeout: float | datetime.timedelta = 10.0) -> None"),
          R"(Waits for unfinished writes and rounds, and leaves the job.

Args:
    error: If given, the others see a death with this cause.
    timeout: How long to wait.
)")
      .def(
          "__enter__", [](nb::handle self) { return nb::borrow(self); },
          nb::sig("def __enter__(self) -> Worker"))
      .def(
          "__exit__",
          [](nb::handle self, const nb::args& raised) {
            const absl::Status status =
                Leave(self, raised[1], absl::Seconds(10));
            // The job's work is done, unless some of it is still unsent.
            if (raised[1].is_none() && absl::IsDeadlineExceeded(status)) {
              Unwrap(status);
            }
          },
          nb::sig("def __exit__(self, *raised: object) -> None"));
}

void BindJoin(nb::module_& module) {
  const auto unset = [](const char* name) {
    return nb::arg(name) = nb::none();
  };
  module.def("join", Join, unset("coordinator"), unset("job"), unset("size"),
             unset("rank"), unset("timeout"), nb::kw_only(), unset("min_size"),
             unset("multiple"), "spares"_a = 0, unset("call_timeout"),
             unset("rejoin_within"), unset("evict_stuck_after"),
             unset("depart_on_signal"), unset("host"), unset("credential"),
             unset("insecure"), "admit"_a = nb::tuple(),
             R"(Blocks until the job has formed with this worker in it.

What is left out comes from the environment, or from the job's other members.
Times are in seconds.

Args:
    coordinator: "HOST:PORT", or several with commas. Else MUSTER_COORDINATOR.
    job: Its name. A join that gives one takes no size or rank from the
        environment.
    size: The number of ranks; for an elastic job, the most.
    rank: Else the coordinator assigns one.
    timeout: For this call and `Worker.rejoin`. Else 10 minutes.
    min_size: The job runs with as few members as this.
    multiple: The size of every generation is a multiple of this.
    spares: How many members beyond `size` may stand by inside this call.
    call_timeout: For every other call that is given none. Else 30 minutes.
    rejoin_within: Evicts survivors that rejoin this long after the first.
    evict_stuck_after: Evicts a live rank that others have waited on this long.
    depart_on_signal: After this signal, the next step is this worker's last. It
        replaces the signal's handler.
    host: Members with equal names share a host.
    credential: A path or the contents. Else MUSTER_CREDENTIAL or the user's own.
    insecure: No TLS, for a coordinator with --insecure.
    admit: On a shared daemon, other users who may join.

Raises:
    DeadlineExceeded: Too few came. The message says who is missing.
    OutOfRange: The job finished without needing this spare.
)");
}

}  // namespace

void BindWorker(nb::module_& module) {
  BindValues(module);

  nb::class_<Held> worker(module, "Worker", nb::is_weak_referenceable(),
                          R"(One membership of one job, from `join`.

It lasts until `leave`, the end of its `with` block or the interpreter's exit; an
exception that ends either is a death for the others. Its heartbeats need no GIL.
In a forked child, every call raises FailedPrecondition.
)");
  worker.def_prop_ro("job", [](Self self) { return self->job(); })
      .def_prop_ro(
          "world", [](Self self) { return self->world(); },
          "The group of the present generation.")
      .def_prop_ro("placement", [](Self self) { return self->placement(); })
      .def_prop_ro(
          "store", [](Self self) { return self->store(); },
          "The present generation's store.")
      .def_prop_ro(
          "job_store", [](Self self) { return self->job_store(); },
          "The store that outlives generations.")
      .def(
          "rejoin",
          [](Self self, Timeout timeout) {
            return Block([&] { return self->Rejoin(timeout); });
          },
          TimeoutArg(),
          R"(Blocks until the next generation forms, and returns its world.

Call it after MemberLost. Earlier groups, stores and communicators then fail. If
it raises, the worker is out of the job.

Example:
    >>> worker.rejoin().generation
    2  # Rank 0
    2  # Rank 1
)")
      .def(
          "request_departure", [](Self self) { self->RequestDeparture(); },
          "Makes the next step this worker's last.")
      .def(
          "report_progress",
          [](Self self, uint64_t count, Data label) {
            self->ReportProgress(count, label);
          },
          "count"_a, "label"_a = "step",
          "Tells `muster status` how far the program has got, and does not "
          "block.")
      .def(
          "report_error",
          [](Self self, nb::handle error) {
            const absl::Status cause = ToStatus(error);
            absl::Status first;
            Interruptibly([&] { first = self->ReportError(cause); });
            return ToError(first);
          },
          "error"_a,
          nb::sig("def report_error(self, error: BaseException | str) -> "
                  "muster._errors.Error"),
          "Fails the generation, stays a member, and returns the generation's "
          "first cause.")
      .def("__repr__", [](Self self) {
        return absl::StrCat("<muster.Worker of job ", wire::Quote(self->job()),
                            ">");
      });
  BindStep(worker);
  BindLeaving(worker);

  BindJoin(module);
}

}  // namespace muster::python
