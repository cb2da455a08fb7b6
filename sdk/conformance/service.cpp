#include <sandmoat/grants.hpp>
#include <sandmoat/service.hpp>

#include "broken_server.hpp"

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

// The defaults, but with the strongest level, every switch on, and one upstream called "check".
ServiceGrant sample_grant(const Descriptor& service, const GrantDeclaration& declared) {
  ServiceGrant grant;
  grant.route = std::string(services_prefix) + service.name;
  for (const GrantParameter& parameter : declared.parameters) {
    GrantValue& value = grant.parameters[parameter.name] = default_of(parameter);
    if (parameter.type == GrantParameter::Type::boolean) value = true;
    if (parameter.type == GrantParameter::Type::level) value = parameter.levels.back();
    if (parameter.type == GrantParameter::Type::upstreams) {
      value = std::vector<std::string>{"check"};
      Upstream& upstream = grant.upstreams.emplace_back();
      upstream.name = "check";
      upstream.url.server = {"upstream.test", 80};
    }
  }
  return grant;
}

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
  BrokenServer client;
  std::unique_ptr<Service> service;
  GrantDeclaration declared;
  const auto declare = [&] { check_declaration(declared = make<Service>(examiner)->declare_grant()); };
  if (!examiner.promise("it starts", [&] { (service = make<Service>(examiner))->start(client); })) return;
  if (!examiner.promise("it declares a valid grant without being started", declare)) return;
  const std::vector<Sample> samples = samples_for(examiner.descriptor());
  const auto caller = [&](const Recorder& record) {
    return ServiceCall{unique("check"), unique("run"), sample_grant(examiner.descriptor(), declared), std::nullopt,
                       record};
  };
  const Recorder ignore = [](const std::string& /*action*/, const std::string& /*refusal*/) {};

  examiner.promise("the variables of its grant are ones that a process can have", [&] {
    if (!declared.variables) return;
    ServiceGrant grant = caller(ignore).grant;
    for (Upstream& upstream : grant.upstreams) upstream.url = {};
    for (const auto& [name, value] : declared.variables(grant, "http://gateway.test/" + grant.route)) {
      require(!name.empty() && name.find('=') == std::string::npos && (name + value).find('\0') == std::string::npos,
              "one has no name, an equals sign in its name, or a NUL");
    }
  });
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
      reader.grant.parameters["access"] = std::string("read");
      require(!is_success(ask(*service, reader, samples[0])), "a reader wrote");
      require(is_success(ask(*service, writer, samples[0])), "a writer could not write");
      require(is_success(ask(*service, reader, samples[1])), "a reader could not read");
      require(!is_success(ask(*service, caller(ignore), samples[1])), "another project read the file");
      require(is_success(ask(*service, writer, samples[2])), "a writer could not delete");
    });
  }
}

}  // namespace sandmoat::conformance
