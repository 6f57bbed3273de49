#include "server/http/http.h"

#include <thread>
#include <utility>

#include "absl/time/clock.h"
#include "httplib.h"
#include "muster/page/v1/page.pb.h"
#include "server/http/metrics.h"
#include "server/report.h"

namespace muster::server {
namespace {

#include "server/http/assets.inc"

// Another site can point a name of its own at loopback, to read the page.
bool NamesLoopback(const std::string& header) {
  const absl::StatusOr<wire::Endpoint> named = wire::ParseEndpoint(header);
  in_addr address{};
  return named.ok() && (wire::IsLoopback(named->host) ||
                        inet_pton(AF_INET, named->host.c_str(), &address) == 1);
}

absl::StatusOr<page::v1::Overview> Survey(Server& server,
                                          const std::string& job) {
  v1::OperatorRequest request;
  request.mutable_status();
  absl::StatusOr<v1::OperatorResponse> all = server.Operate(request);
  if (!all.ok()) return all.status();
  page::v1::Overview overview;
  std::string chosen = job;
  for (const v1::JobStatus& each : all->status().jobs()) {
    page::v1::Overview::Job& entry = *overview.add_jobs();
    entry.set_name(each.name());
    entry.set_state(NameOf(each.state()));
    entry.set_headline(Headline(each));
    if (chosen.empty()) chosen = each.name();
  }
  if (chosen.empty()) return overview;
  overview.set_chosen(chosen);
  request.mutable_status()->set_job(chosen);
  request.mutable_status()->set_map(true);
  // It may have ended, and still have a history.
  if (auto one = server.Operate(request);
      one.ok() && !one->status().jobs().empty()) {
    v1::JobStatus& status = *one->mutable_status()->mutable_jobs(0);
    for (const std::string& line : Findings(status)) {
      overview.add_findings(line);
    }
    overview.mutable_map()->Swap(status.mutable_map());
  }
  request.mutable_events()->set_job(chosen);
  const v1::OperatorResponse history =
      server.Operate(request).value_or(v1::OperatorResponse());
  for (const v1::Event& event : history.events().events()) {
    if (event.job() == chosen) *overview.add_events() = event;
  }
  overview.set_unix_us(absl::ToUnixMicros(absl::Now()));
  return overview;
}

class Site final : public Http {
 public:
  Site(wire::Endpoint endpoint, Server& server)
      : endpoint_(std::move(endpoint)) {
    using httplib::Request;
    using httplib::Response;
    Configure();
    const auto asset = [&](const char* path, const char* text,
                           const char* type) {
      http_.Get(path, [=](const Request&, Response& out) {
        out.set_content(text, type);
      });
    };
    asset("/", kPageHtml, "text/html; charset=utf-8");
    asset("/page.css", kPageCss, "text/css");
    asset("/page.js", kPageJs, "text/javascript; charset=utf-8");
    http_.Get("/healthz", [&server](const Request&, Response& out) {
      out.set_content(server.vitals().leading ? "leading\n" : "standing by\n",
                      "text/plain");
    });
    http_.Get("/metrics", [&server](const Request&, Response& out) {
      out.set_content(Metrics(server),
                      "text/plain; version=0.0.4; charset=utf-8");
    });
    http_.Get("/overview", [&server](const Request& in, Response& out) {
      const absl::StatusOr<page::v1::Overview> overview =
          Survey(server, in.get_param_value("job"));
      if (overview.ok()) {
        out.set_content(ToJson(*overview, /*one_line=*/true),
                        "application/json");
      } else {
        out.status = httplib::ServiceUnavailable_503;
        out.set_content(std::string(overview.status().message()),
                        "text/plain; charset=utf-8");
      }
    });
  }

  ~Site() override {
    http_.stop();
    if (thread_.joinable()) thread_.join();
  }

  absl::Status Listen() {
    if (endpoint_.port == 0) {
      endpoint_.port =
          endpoint_.is_unix() ? -1 : http_.bind_to_any_port(endpoint_.host);
    } else if (!http_.bind_to_port(endpoint_.host, endpoint_.port)) {
      return absl::UnavailableError("--http cannot listen on " +
                                    endpoint_.ToString() +
                                    ": it is in use, or not this host's");
    }
    if (endpoint_.port < 0) {
      return absl::UnavailableError("--http needs an address of this host");
    }
    thread_ = std::thread([this] { http_.listen_after_bind(); });
    http_.wait_until_ready();
    return absl::OkStatus();
  }

  wire::Endpoint endpoint() const override { return endpoint_; }

 private:
  void Configure() {
    // Not the default SO_REUSEPORT, with which two daemons could share the
    // port.
    http_.set_socket_options([](socket_t fd) {
      const int on = 1;
      setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    });
    http_.set_keep_alive_timeout(1);
    http_.set_payload_max_length(0);
    http_.set_default_headers({{"Content-Security-Policy",
                                "default-src 'self'; frame-ancestors 'none'"},
                               {"X-Content-Type-Options", "nosniff"},
                               {"Cache-Control", "no-store"}});
    if (!wire::IsLoopback(endpoint_.host)) return;
    http_.set_pre_routing_handler(
        [](const httplib::Request& in, httplib::Response& out) {
          using Verdict = httplib::Server::HandlerResponse;
          if (NamesLoopback(in.get_header_value("Host"))) {
            return Verdict::Unhandled;
          }
          out.status = httplib::Forbidden_403;
          out.set_content("use localhost or an IP address\n", "text/plain");
          return Verdict::Handled;
        });
  }

  wire::Endpoint endpoint_;
  httplib::Server http_;
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Http>> Http::Start(wire::Endpoint endpoint,
                                                  Server& server) {
  auto site = std::make_unique<Site>(std::move(endpoint), server);
  if (absl::Status error = site->Listen(); !error.ok()) return error;
  return site;
}

}  // namespace muster::server
