#include "server/report.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "google/protobuf/util/json_util.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::server {
namespace {

using absl::StrAppend;
using absl::StrCat;

constexpr int kMostOfAKind = 4;

bool IsOfHosts(const v1::JobStatus& job) {
  return job.name().ends_with(wire::kHostsSuffix);
}

std::string Seconds(double seconds) {
  return wire::FormatDuration(absl::Seconds(seconds));
}

std::string Count(size_t count, std::string_view noun) {
  return StrCat(count, " ", noun, count == 1 ? "" : "s");
}

}  // namespace

std::string NameOf(v1::JobStatus::State state) {
  return absl::AsciiStrToLower(
      absl::StripPrefix(v1::JobStatus::State_Name(state), "STATE_"));
}

std::string Headline(const v1::JobStatus& job) {
  std::string text = NameOf(job.state());
  if (job.generation() == 0) return text;
  StrAppend(&text, job.forming().empty() ? ", " : " after ", "generation ",
            job.generation(), ", ");
  if (IsOfHosts(job)) {
    StrAppend(&text, Count(job.size(), "launcher"));
    if (job.workers() > 0) {
      StrAppend(&text, " with ", Count(job.workers(), "worker"));
    }
  } else {
    StrAppend(&text, Count(job.size(), "rank"), " on ",
              Count(job.hosts(), "host"));
  }
  if (job.unranked() > 0) {
    StrAppend(&text, ", ", job.unranked(), " standing by");
  }
  if (job.has_committed_step()) {
    StrAppend(&text, ", step ", job.committed_step());
  }
  return text;
}

std::vector<std::string> Findings(const v1::JobStatus& job) {
  std::vector<std::string> lines;
  const auto add = [&](const auto&... parts) {
    lines.push_back(wire::Printable(StrCat(parts...)));
  };
  const auto add_some = [&](const auto& entries, const auto& describe) {
    std::for_each_n(entries.begin(), std::min(entries.size(), kMostOfAKind),
                    describe);
  };
  if (!job.forming().empty()) {
    add("forming: ", job.forming());
  }
  if (job.silent_count() > 0) {
    add("silent: ", job.silent(), ", with no heartbeats");
  }
  add_some(job.behind(), [&](const v1::Behind& behind) {
    add("behind: rank ", behind.rank(), " on host ", behind.host(),
        " has not reached ", behind.call(), " for ", Seconds(behind.seconds()),
        behind.silent() ? ", and sends no heartbeats" : "");
  });
  if (job.behind_count() > kMostOfAKind) {
    add("behind: ", job.behind_count() - kMostOfAKind, " more");
  }
  add_some(job.waiting(), [&](const v1::Waiting& waiting) {
    add("waiting: ", waiting.ranks(), " in ", waiting.call(), " for ",
        Seconds(waiting.seconds()),
        waiting.missing().empty() ? "" : "; missing: ", waiting.missing());
  });
  if (job.waiting_size() > kMostOfAKind) {
    add("waiting: others, in further calls");
  }
  add_some(job.slow(), [&](const v1::Slow& slow) {
    add("slow: rank ", slow.rank(), " on host ", slow.host(),
        absl::StrFormat(" keeps others waiting %.0f%% of the time",
                        100 * slow.share()));
  });
  if (!job.last_failure().empty()) add("last failure: ", job.last_failure());
  if (job.forming().empty() && job.behind_count() == 0 &&
      job.reporting() < job.size()) {
    add("progress: unknown, as ",
        IsOfHosts(job) ? "workers that do not join report"
                       : StrCat(job.size() - job.reporting(), " of ",
                                Count(job.size(), "rank"), " reported"),
        " none");
  }
  return lines;
}

std::string Report(const v1::StatusResponse& status) {
  constexpr int kMostInFull = 4;
  if (status.jobs().empty()) return "no jobs\n";
  std::string text;
  for (const v1::JobStatus& job : status.jobs()) {
    // Where the workers have joined, their launchers are news only if in
    // trouble.
    const std::string_view own =
        absl::StripSuffix(job.name(), wire::kHostsSuffix);
    const auto before =
        std::ranges::lower_bound(status.jobs(), own, {}, &v1::JobStatus::name);
    if (IsOfHosts(job) && before != status.jobs().end() &&
        before->name() == own && job.forming().empty() &&
        job.silent_count() == 0 && job.waiting().empty()) {
      continue;
    }
    StrAppend(&text, "job \"", wire::Printable(job.name()),
              "\": ", Headline(job), "\n");
    const bool brief = status.jobs_size() > kMostInFull;
    if (brief && job.state() == v1::JobStatus::STATE_RUNNING &&
        job.silent_count() == 0) {
      continue;
    }
    for (const std::string& line : Findings(job)) {
      StrAppend(&text, "  ", line, "\n");
      if (brief) break;
    }
  }
  return text;
}

std::string ToJson(const google::protobuf::Message& message, bool one_line) {
  std::string text;
  // It fails only for types that these messages do not have.
  google::protobuf::util::MessageToJsonString(
      message, &text,
      {.add_whitespace = !one_line,
       .always_print_fields_with_no_presence = true,
       .preserve_proto_field_names = true})
      .IgnoreError();
  return one_line ? text + "\n" : text;
}

}  // namespace muster::server
