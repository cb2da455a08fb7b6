#include <sandmoat/secrets.hpp>

#include "broken_server.hpp"

namespace sandmoat::conformance {
namespace {

// The usual ways to name a secret. Each names one that cannot exist.
std::vector<SecretParameters> absent_secrets() {
  const std::string name = unique("check");
  return {{{"path", "secret/" + name}, {"field", name}},
          {{"path", name}},
          {{"name", name}},
          {{"id", name}},
          {{"key", name}}};
}

}  // namespace

void examine_secrets(Examiner& examiner) {
  using Fault = BrokenServer::Fault;
  const auto faults = {Fault::down, Fault::error, Fault::wrong_page, Fault::missing};
  if (!examiner.promise("it starts while its server fails",
                        [&] { with_each_fault<SecretSource>(examiner, faults, [](auto&, auto&) {}); })) {
    return;
  }
  examiner.promise("no parameters, or one that it does not know, is `invalid_request`", [&] {
    with_each_fault<SecretSource>(examiner, {Fault::down}, [](SecretSource& plugin, BrokenServer& /*server*/) {
      std::vector<SecretParameters> wrong = absent_secrets();
      for (SecretParameters& parameters : wrong) parameters[unique("unknown")] = "value";
      wrong.emplace_back();
      for (const SecretParameters& parameters : wrong) {
        require(failure_of([&] { plugin.fetch(parameters, {}); }) == code::invalid, "it was not refused as that");
      }
    });
  });
  examiner.promise("it makes up no value, for many callers at once", [&] {
    with_each_fault<SecretSource>(examiner, faults, [](SecretSource& plugin, BrokenServer& /*server*/) {
      at_once(crowd, [&](int) {
        for (const SecretParameters& parameters : absent_secrets()) {
          require(!failure_of([&] { plugin.fetch(parameters, {}); }).empty(),
                  "it gave a value for a secret that is not there");
        }
        return true;
      });
    });
  });
  examiner.promise("a server that fails is not taken to say that a secret is gone", [&] {
    with_each_fault<SecretSource>(examiner, faults, [](SecretSource& plugin, BrokenServer& server) {
      for (const SecretParameters& parameters : absent_secrets()) {
        const int before = server.calls;
        const std::string failure = failure_of([&] { plugin.fetch(parameters, {}); });
        require(server.calls == before || failure != code::not_found, "it threw `not_found`");
      }
    });
  });
  examiner.promise("it gives up promptly when it is stopped", [&] {
    with_each_fault<SecretSource>(examiner, {Fault::silent}, [](SecretSource& plugin, BrokenServer& /*server*/) {
      for (const SecretParameters& parameters : absent_secrets()) {
        require_stoppable([&](const std::stop_token& stop) { plugin.fetch(parameters, stop); });
      }
    });
  });
}

}  // namespace sandmoat::conformance
