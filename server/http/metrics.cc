#include "server/http/metrics.h"

#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "prometheus/metric_family.h"
#include "prometheus/text_serializer.h"
#include "server/report.h"

namespace muster::server {
namespace {

using prometheus::MetricFamily;

void Add(MetricFamily& family, auto value,
         std::vector<prometheus::ClientMetric::Label> labels = {}) {
  prometheus::ClientMetric& metric = family.metric.emplace_back();
  metric.label = std::move(labels);
  metric.counter.value = metric.gauge.value = static_cast<double>(value);
}

}  // namespace

std::string Metrics(Server& server) {
  std::vector<MetricFamily> families;
  const auto family = [&](const std::string& name,
                          const char* help) -> MetricFamily& {
    return families.emplace_back("muster_" + name, help,
                                 name.ends_with("_total")
                                     ? prometheus::MetricType::Counter
                                     : prometheus::MetricType::Gauge);
  };
  const Vitals vitals = server.vitals();
  Add(family("leading", "1 if this daemon serves the jobs."), vitals.leading);
  Add(family("links", "Open links of workers and launchers."), vitals.links);
  Add(family("frames_total", "Frames received."), vitals.frames);
  Add(family("commits_total", "Batches written to the journal."),
      vitals.commits);
  Add(family("commit_seconds_total", "Time spent writing them."),
      absl::ToDoubleSeconds(vitals.committing));
  Add(family("journal_bytes", "The journal's snapshot and log."),
      vitals.journal_bytes);
  MetricFamily& events =
      family("events_total", "Events, as in `muster events`.");
  for (int kind = 1; kind <= v1::Event::Kind_MAX; ++kind) {
    Add(events, vitals.events.at(kind),
        {{"kind", absl::AsciiStrToLower(absl::StripPrefix(
                      v1::Event::Kind_Name(kind), "KIND_"))}});
  }

  v1::OperatorRequest request;
  request.mutable_status();
  const v1::OperatorResponse response =
      server.Operate(request).value_or(v1::OperatorResponse());
  const auto& jobs = response.status().jobs();
  // Prometheus gives the label "job" a meaning of its own.
  const auto by_job = [&](const char* name, const char* help,
                          const auto& value) {
    MetricFamily& each = family(name, help);
    for (const v1::JobStatus& job : jobs) {
      Add(each, std::invoke(value, job), {{"name", job.name()}});
    }
  };
  Add(family("jobs", "Jobs."), jobs.size());
  MetricFamily& states =
      family("job_state", "1 for the state that the job is in.");
  for (const v1::JobStatus& job : jobs) {
    Add(states, 1, {{"name", job.name()}, {"state", NameOf(job.state())}});
  }
  by_job("job_generation", "The present or last generation.",
         &v1::JobStatus::generation);
  by_job("job_ranks", "Its size.", &v1::JobStatus::size);
  by_job("job_unranked", "Members with no rank.", &v1::JobStatus::unranked);
  by_job("job_reporting_ranks", "Ranks whose progress is known.",
         &v1::JobStatus::reporting);
  by_job("job_behind_ranks", "Ranks that others wait on.",
         &v1::JobStatus::behind_count);
  by_job("job_silent_ranks", "Ranks that send no heartbeats.",
         &v1::JobStatus::silent_count);
  by_job("job_store_bytes", "What its stores hold.",
         &v1::JobStatus::store_bytes);
  by_job("job_longest_wait_seconds", "The age of its oldest blocked call.",
         [](const v1::JobStatus& job) {
           return job.waiting().empty() ? 0 : job.waiting(0).seconds();
         });
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace muster::server
