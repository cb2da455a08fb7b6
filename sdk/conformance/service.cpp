#include <atomic>

#include <sandmoat/service.hpp>

#include "tools.hpp"

namespace sandmoat::conformance {
namespace {

struct Sample {
  std::string method;
  std::string target;
  std::string body;
};

// The first of each list does what the service is for.
std::vector<Sample> samples_for(const Descriptor& service) {
  if (can(service, "drive")) return {{"PUT", "/check.txt", "text"}, {"GET", "/check.txt"}, {"DELETE", "/check.txt"}};
  if (can(service, "search")) return {{"GET", "?q=check"}};
  if (can(service, "connectors")) return {{"POST", "/check", R"({"jsonrpc":"2.0","id":1,"method":"tools/list"})"}};
  return {{"GET", ""}, {"GET", "/"}, {"POST", "/", "{}"}};
}

// Every server is down.
class DeadEnd : public HttpClient {
 public:
  HttpResponse send(const Url& /*server*/, const HttpRequest& /*request*/, Duration /*timeout*/) override {
    ++calls;
    throw Error(code::unavailable, "the check lets no request out");
  }
  std::atomic<int> calls = 0;
};

// The status, or 0 for an `Error`.
int ask(Service& service, const ServiceCall& call, const Sample& sample, const std::stop_token& stop = {}) {
  StringReader body(sample.body);
  HttpRequest request{sample.method, sample.target, {}, sample.body.empty() ? nullptr : &body, stop};
  if (request.body != nullptr) {
    request.headers = {{"content-type", "application/json"}, {"content-length", std::to_string(sample.body.size())}};
  }
  const std::string about = "the answer to " + sample.method + " " + percent_encode(sample.target.substr(0, 40), true);
  int status = 0;
  failure_of([&] {
    const HttpResponse response = service.serve(call, request);
    require(response.status >= 200 && response.status < 600, about + " has no valid status");
    for (const auto& [name, value] : response.headers) {
      require(!name.empty() && name == lower(name) && (name + value).find_first_of("\r\n") == std::string::npos,
              about + " has a header that is not in lower case, or has a line break");
    }
    const std::size_t size = read_all(response.body.get(), 64, about).size();
    require(!response.body || response.length.value_or(size) == size, about + " has another length than it says");
    status = response.status;
  });
  return status;
}

bool is_success(int status) { return status >= 200 && status < 400; }

}  // namespace

void examine_service(Examiner& examiner) {
  DeadEnd client;
  std::unique_ptr<Service> service;
  if (!examiner.promise("it starts", [&] { (service = make<Service>(examiner))->start(client); })) return;
  const std::vector<Sample> samples = samples_for(examiner.descriptor());
  const auto caller = [&](const Recorder& record) {
    ServiceCall call{.project = unique("check"), .run = unique("run"), .record = record};
    call.grants.drive.access = DriveGrant::Access::write;
    call.grants.search = true;
    call.grants.others.emplace_back(examiner.descriptor().name);
    Connector& connector = call.grants.connectors.emplace_back();
    connector.name = "check";
    connector.url.server = {"mcp.test", 80};
    return call;
  };
  const Recorder ignore = [](const std::string& /*action*/, const std::string& /*refusal*/) {};

  examiner.promise("it holds no data for a project that has not used it",
                   [&] { require(!service->holds_data(unique("check")), "it says that it does"); });
  examiner.promise("it answers in good form or throws `Error`, again and again and to many callers at once", [&] {
    at_once(crowd, [&](int) {
      const ServiceCall call = caller(ignore);
      for (int round = 0; round < 3; ++round) {
        for (const Sample& sample : samples) ask(*service, call, sample);
      }
      return true;
    });
  });
  examiner.promise("it does the same for hostile methods, targets and bodies", [&] {
    const ServiceCall call = caller(ignore);
    const std::vector<std::string> targets{"",     "/",           "/../x",         "/%",
                                           "/%00", "?a=%0d%0ab:", "/a%0d%0ab:%20", "/" + std::string(5000, 'x')};
    for (const char* method : {"GET", "POST", "PUT", "BREW"}) {
      for (const auto& target : targets) ask(*service, call, {method, target, "\xff{\"a\":"});
      ask(*service, call, {method, samples.front().target, std::string(100'000, '[')});
    }
  });
  examiner.promise("a request that cannot be recorded has no effect", [&] {
    bool asked = false;
    const ServiceCall call = caller([&](const std::string& /*action*/, const std::string& /*refusal*/) {
      asked = true;
      throw Error(code::unavailable, "the store is down");
    });
    const int before = client.calls;
    const int status = ask(*service, call, samples.front());
    require(!asked || !is_success(status), "it succeeded");
    require(client.calls == before, "it called a server");
    require(!service->holds_data(call.project), "it kept data");
  });
  examiner.promise("nothing is kept for a caller who has been revoked", [&] {
    const ServiceCall call = caller(ignore);
    std::stop_source revoked;
    revoked.request_stop();
    ask(*service, call, samples.front(), revoked.get_token());
    require(!service->holds_data(call.project), "it kept data");
  });
  if (can(examiner.descriptor(), "drive")) {
    examiner.promise("a file is written only with that grant, and is its own project's alone", [&] {
      const ServiceCall writer = caller(ignore);
      ServiceCall reader = writer;
      reader.grants.drive.access = DriveGrant::Access::read;
      require(!is_success(ask(*service, reader, samples[0])), "a reader wrote");
      require(is_success(ask(*service, writer, samples[0])), "a writer could not write");
      require(is_success(ask(*service, reader, samples[1])), "a reader could not read");
      require(!is_success(ask(*service, caller(ignore), samples[1])), "another project read the file");
      require(is_success(ask(*service, writer, samples[2])), "a writer could not delete");
    });
  }
}

}  // namespace sandmoat::conformance
