#pragma once

#include <atomic>

#include <sandmoat/http.hpp>

#include "tools.hpp"

namespace sandmoat::conformance {

/// Stands for every server that a plugin calls. No request leaves the machine.
class BrokenServer : public HttpClient {
 public:
  enum class Fault : std::uint8_t {
    down,
    error,       ///< It answers with status 500.
    wrong_page,  ///< It answers with status 200 and a page of HTML, as a proxy's sign-in does.
    missing,     ///< It answers with status 404 and such a page.
    silent,      ///< It answers nothing until the request is stopped.
  };
  explicit BrokenServer(Fault fault = Fault::down) : fault_(fault) {}

  HttpResponse send(const Url& server, const HttpRequest& request, Duration timeout) override;

  std::atomic<int> calls = 0;

 private:
  Fault fault_;
};

/// Calls `test` with a new instance of the plugin for each fault, started on a server with that fault.
template <class Kind>
void with_each_fault(Examiner& examiner, std::initializer_list<BrokenServer::Fault> faults,
                     const std::function<void(Kind&, BrokenServer&)>& test) {
  for (const BrokenServer::Fault fault : faults) {
    BrokenServer server(fault);
    const auto plugin = make<Kind>(examiner);
    plugin->start(server);
    test(*plugin, server);
  }
}

/// Requires that `call`, which is waiting for a silent server, ends promptly once its token fires.
void require_stoppable(const std::function<void(const std::stop_token&)>& call);

}  // namespace sandmoat::conformance
