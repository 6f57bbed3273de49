// One daemon for many users.
#include <csignal>
#include <filesystem>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "tests/support/cluster.h"
#include "transport/credential.h"
#include "wire/environment.h"

namespace muster::testing {
namespace {

namespace fs = std::filesystem;
using absl::StrCat;

void Shell(const std::string& folder, const std::string& script) {
  ASSERT_EQ(Process({"sh", "-ec", "cd $0; " + script, folder}).Wait(), 0);
}

class Shared : public ::testing::Test {
 protected:
  std::string Issue(const std::string& name, const Command& flags = {}) const {
    EXPECT_EQ(Process(Join({kMuster, "credential", "issue", name, "--out",
                            Path(name)},
                           flags),
                      {{"XDG_CONFIG_HOME", folder_}})
                  .Wait(),
              0);
    return Path(name);
  }
  std::string Path(const std::string& name) const {
    return StrCat(folder_, "/", name, ".pem");
  }

  JoinOptions As(const std::string& credential, const std::string& job = "job",
                 int size = 1) const {
    JoinOptions options = daemon_.Options(size, job);
    options.credential = credential;
    return options;
  }

  // The output of a command, after "ok: " if it succeeds.
  std::string Run(const std::string& credential,
                  const Command& arguments) const {
    Process command(Join({kMuster}, arguments),
                    Merge(daemon_.Direct(), {{"MUSTER_CREDENTIAL", credential},
                                             {"MUSTER_INSECURE",
                                              credential.empty() ? "1" : ""}}));
    const bool ok = command.Wait() == 0;
    return (ok ? "ok: " : "") + command.output();
  }

  const std::string folder_ = NewFolder();
  const std::string alice_ = Issue("alice");
  const std::string bob_ = Issue("bob");
  Daemon daemon_{
      {"--credential", Issue("head", {"--daemon"}), "--operator=olga",
       "--quota-jobs=2", "--quota-members=3", "--quota-store=1MiB"},
      OwnLoopback() + ":0"};
};

TEST_F(Shared, EveryMethodRefusesNoCredentialAWrongOneAndAnotherUsers) {
  JoinOptions options = As(alice_);
  options.host = "h";
  const Worker worker = Worker::Join(options).value();
  const std::string other_ca = Path("other ca");
  ASSERT_EQ(Process({kMuster, "credential", "new", "--ca", other_ca}).Wait(),
            0);
  // It has the owner's name and trusts the daemon, which must not trust it.
  const std::string forged = Path("forged");
  ASSERT_EQ(Process({kMuster, "credential", "issue", "alice", "--ca", other_ca,
                     "--out", forged})
                .Wait(),
            0);
  std::ofstream(forged, std::ios::app)
      << transport::ReadCredential(bob_).value().roots;
  const std::string self_signed = daemon_.Options(1).credential;

  for (const auto& [credential, words] : std::map<std::string, std::string>{
           {"", "expects TLS"},
           {self_signed, "another credential"},
           {forged, "does not accept the credential"},
           {bob_, "there is no job .*user \"bob\""}}) {
    for (const Command& command :
         std::vector<Command>{{"status", "@alice/job"},
                              {"events", "@alice/job"},
                              {"drain", "h", "--job=@alice/job"},
                              {"evict", "@alice/job", "--rank=0"},
                              {"cancel", "@alice/job"}}) {
      EXPECT_THAT(
          Run(credential, command),
          AllOf(::testing::ContainsRegex(words), Not(HasSubstr("ok: "))))
          << command[0];
    }
    options = As(credential, "@alice/job");
    options.insecure = credential.empty();
    EXPECT_THAT(Worker::Join(options),
                Fails(credential == bob_ ? StatusCode::kPermissionDenied
                                         : StatusCode::kUnauthenticated,
                      words));
  }
  EXPECT_EQ(Run(bob_, {"status"}), "ok: no jobs\n");
  EXPECT_EQ(Run(bob_, {"events"}), "ok: no events\n");
  EXPECT_THAT(Run(bob_, {"drain", "h"}), HasSubstr("no member is on host"));
  EXPECT_OK(worker.world().Barrier());
}

TEST_F(Shared, NamesArePrivateEvenAfterARestart) {
  const Worker first = Worker::Join(As(alice_)).value();
  const Worker second = Worker::Join(As(bob_)).value();
  ASSERT_OK(first.job_store().Set("k", "v"));
  daemon_.Stop(SIGKILL);
  daemon_.Start();
  EXPECT_EQ(second.job_store().Count().value(), 0);
  EXPECT_EQ(first.job_store().Get("k").value(), "v");
  EXPECT_THAT(Run(bob_, {"status"}),
              AllOf(HasSubstr("@bob/job"), Not(HasSubstr("alice"))));
}

TEST_F(Shared, AMemberCannotBeTakenOverWithAnotherCredential) {
  const Worker worker = Worker::Join(As(alice_)).value();
  fs::copy_file(bob_, alice_, fs::copy_options::overwrite_existing);
  daemon_.Stop(SIGKILL);
  daemon_.Start();
  EXPECT_THAT(worker.store().Count(),
              Fails(StatusCode::kPermissionDenied, "another user"));
}

TEST_F(Shared, AnOwnerAdmitsAGuestWhoMayJoinAndLookButNoMore) {
  JoinOptions options = As(alice_, "job", 2);
  options.admit = {"bob"};
  std::jthread owner([options] {
    EXPECT_OK(Worker::Join(options).value().world().Barrier());
  });
  PollUntil(
      [&] { return Run(bob_, {"status", "@alice/job"}).starts_with("ok: "); });
  options = As(bob_, "@alice/job", 2);
  options.admit = {"carol"};
  const Worker guest = Worker::Join(options).value();
  EXPECT_THAT(Run(bob_, {"cancel", "@alice/job"}), HasSubstr("may change"));
  EXPECT_THAT(Worker::Join(As(Issue("carol"), "@alice/job", 2)),
              Fails(StatusCode::kPermissionDenied, "admits"));
  EXPECT_OK(guest.world().Barrier());
}

TEST_F(Shared, AGuestsLauncherMayCreateTheWorkersJob) {
  Daemon daemon({"--credential", Path("head")});
  const auto launch = [&](const std::string& credential,
                          const std::string& job) {
    return Process({kMuster, "run", "--nnodes=2", "--job", job, kMusterCheck},
                   Merge(daemon.Direct(), {{"MUSTER_CREDENTIAL", credential},
                                           {"MUSTER_ADMIT", "bob"}}));
  };
  Process owner = launch(alice_, "job");
  PollUntil([&] {
    return Run(bob_,
               {"status", "@alice/job", "--coordinator", daemon.address()})
        .starts_with("ok: ");
  });
  EXPECT_EQ(launch(bob_, "@alice/job").Wait(), 0);
  EXPECT_EQ(owner.Wait(), 0);
}

TEST_F(Shared, AGuestIsNotAdmittedToTheNextRun) {
  JoinOptions options = As(alice_, "job", 2);
  options.admit = {"bob"};
  std::vector<Worker> workers = JoinAll(options);
  ASSERT_OK(workers[0].Leave());
  std::jthread guest([&] {
    EXPECT_THAT(Worker::Join(As(bob_, "@alice/job", 2)),
                Fails(StatusCode::kPermissionDenied, "has ended"));
  });
  PollUntil([&] { return Run(alice_, {"status"}).contains("1 standing by"); });
  ASSERT_OK(workers[1].Leave());
}

TEST_F(Shared, AnOperatorSeesAndCancelsButCannotJoin) {
  const Worker worker = Worker::Join(As(alice_)).value();
  const std::string olga = Issue("olga");
  EXPECT_THAT(Run(olga, {"status"}), HasSubstr("@alice/job"));
  EXPECT_THAT(Worker::Join(As(olga, "@alice/job")),
              Fails(StatusCode::kPermissionDenied, "admits"));
  EXPECT_THAT(Run(olga, {"cancel", "@alice/job"}), HasSubstr("ok: "));
  EXPECT_THAT(worker.store().Count(), Fails(StatusCode::kFailedPrecondition,
                                            "cancelled by user \"olga\""));
}

TEST_F(Shared, EachUserHasAQuotaThatIsGivenBack) {
  const std::string half(600'000, 'x');
  std::optional<Worker> first = Worker::Join(As(alice_, "a")).value();
  const std::vector<Worker> second = JoinAll(As(alice_, "b", 2));
  EXPECT_THAT(
      Worker::Join(As(alice_, "c")),
      Fails(StatusCode::kResourceExhausted, "2 jobs, which is the quota"));
  EXPECT_THAT(
      Worker::Join(As(alice_, "b", 2)),
      Fails(StatusCode::kResourceExhausted, "3 members, which is the quota"));
  ASSERT_OK(first->store().Set("k", half));
  EXPECT_THAT(second[0].store().Set("k", half),
              Fails(StatusCode::kResourceExhausted, "quota"));
  EXPECT_OK(Worker::Join(As(bob_)).value().store().Set("k", half));
  first.reset();
  EXPECT_OK(second[0].store().Set("k", half));
  EXPECT_OK(Worker::Join(As(alice_, "c")));
}

TEST_F(Shared, AUsersCredentialOrTheCaCannotServe) {
  EXPECT_THAT(Run(alice_, {"serve"}), HasSubstr("issue --daemon"));
  EXPECT_THAT(Run(folder_ + "/muster/ca.pem", {"serve"}), HasSubstr("is a CA"));
}

TEST_F(Shared, CertificatesAreReloadedAndABadFileIsNot) {
  const Worker worker = Worker::Join(As(alice_)).value();
  std::ofstream(Path("head")) << "half a file";
  daemon_.process().Await("the old credential stays in use");
  Issue("head", {"--replace"});
  daemon_.process().Await("is a user's");
  EXPECT_OK(Worker::Join(As(bob_)));

  const std::string ca = Path("next ca");
  ASSERT_EQ(Process({kMuster, "credential", "new", "--ca", ca}).Wait(), 0);
  Issue("head", {"--daemon", "--replace", "--ca", ca});
  daemon_.process().Await("reloaded the credential");
  EXPECT_THAT(Worker::Join(As(bob_)),
              Fails(StatusCode::kUnauthenticated, "from the CA in"));
  EXPECT_OK(worker.world().Barrier());
  Issue("alice", {"--replace", "--ca", ca});
  daemon_.Stop(SIGKILL);
  daemon_.Start();
  EXPECT_OK(worker.world().Barrier());
}

TEST(Site, ItsOwnCaWorksWithAnIntermediateAndHostNames) {
  const std::string folder = NewFolder();
  Shell(folder, StrCat("PATH=", wire::GetEnv("TOOLS"), R"(:$PATH; umask 077
    new() { name=$1; shift; openssl req -x509 -newkey rsa:2048 -noenc -subj "/O=Site/CN=$name" \
            -keyout $name.key -out $name.crt "$@"; }
    new root; new middle -CA root.crt -CAkey root.key
    leaf='-CA middle.crt -CAkey middle.key -addext basicConstraints=CA:FALSE'
    new head $leaf -addext subjectAltName=DNS:localhost; new dana $leaf
    new old $leaf -not_before 20200101000000Z -not_after 20210101000000Z
    mkdir secret; cp head.key head.crt secret; cat middle.crt root.crt > secret/ca.crt
    for user in dana old; do cat root.crt $user.key middle.crt $user.crt > $user.pem; done
    cat dana.key dana.crt > rootless.pem)"));
  const Daemon daemon({"--credential", folder + "/secret"});
  JoinOptions options = daemon.Options(1);
  options.credential = folder + "/dana.pem";
  EXPECT_THAT(Worker::Join(options),
              Fails(StatusCode::kUnauthenticated, "for another name"));
  options.coordinator = StrCat("localhost:", daemon.port());
  EXPECT_OK(Worker::Join(options));
  options.credential = folder + "/old.pem";
  EXPECT_THAT(Worker::Join(options),
              Fails(StatusCode::kUnauthenticated, "expired on 2021"));
  options.credential = folder + "/rootless.pem";
  EXPECT_THAT(Worker::Join(options),
              Fails(StatusCode::kInvalidArgument, "lacks the root"));
}

TEST_F(Shared, WorksInAContainerWithAReadOnlyHome) {
  if (Process({"unshare", "--user", "--map-root-user", "--mount", "true"})
          .Wait() != 0) {
    GTEST_SKIP() << "nothing can be mounted here";
  }
  const auto contained = [&](const std::string& credential) {
    const std::string home = NewFolder();
    Process process(
        {"unshare", "--user", "--map-root-user", "--mount", "sh", "-ec",
         R"(mount -t tmpfs none $HOME; install -m 644 "$0" $HOME/secret
            mount --options-mode=ignore -o remount,ro $HOME; exec "$@")",
         alice_, kMuster, "run", "--coordinator", daemon_.address(),
         kMusterCheck},
        {{"HOME", home},
         {"XDG_CONFIG_HOME", ""},
         {"MUSTER_CREDENTIAL",
          credential == "file" ? home + "/secret" : credential}});
    return process.Wait() == 0 ? "" : process.output();
  };
  EXPECT_EQ(contained("file"), "");
  EXPECT_EQ(contained(ReadFile(alice_)), "");
  EXPECT_THAT(contained(""),
              HasSubstr("Read-only file system; set MUSTER_CREDENTIAL"));
}

TEST_F(Shared, LogsAndStatusShowNoValuesOrKeys) {
  const std::vector<Worker> workers = JoinAll(As(alice_, "job", 2));
  const Store store = workers[0].store();
  ASSERT_OK(store.Set("k", "canary"));
  std::string seen = store.Add("k", 1).status().ToString();
  const auto round = workers[0].world().BroadcastAsync("canary", 0);
  ASSERT_OK(store.Count());
  for (const char* format : {"job", "--json"}) {
    seen += Run(alice_, {"status", format});
  }
  EXPECT_THAT(seen, HasSubstr("Broadcast"));
  seen += workers[1].world().AllGather("canary").status().ToString();
  seen += Run(alice_, {"evict", "job", "--rank=1"}) + Run(alice_, {"events"});
  const std::string key = transport::ReadCredential(alice_).value().key;
  seen += Run(key, {"status"}) + Run(key.substr(key.find('\n')), {"status"});
  daemon_.Stop(SIGTERM);
  seen += daemon_.process().output();
  EXPECT_THAT(seen, AllOf(Not(HasSubstr("canary")),
                          Not(HasSubstr(key.substr(40, 30)))));
  daemon_.Start();
}

}  // namespace
}  // namespace muster::testing
