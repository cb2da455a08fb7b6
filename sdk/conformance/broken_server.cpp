#include "broken_server.hpp"

#include <future>

#include <sandmoat/pause.hpp>

namespace sandmoat::conformance {
namespace {

// Longer than a prompt stop may take, so that a plugin which does not pass its token on is noticed.
constexpr Duration longest_silence = 8s;
constexpr Duration stop_limit = 4s;

}  // namespace

HttpResponse BrokenServer::send(const Url& /*server*/, const HttpRequest& request, Duration /*timeout*/) {
  ++calls;
  if (fault_ == Fault::error) return text_response("{}", "application/json", 500);
  if (fault_ == Fault::wrong_page) return text_response("<html>Sign in</html>", "text/html");
  if (fault_ == Fault::missing) return text_response("<html>Not found</html>", "text/html", 404);
  if (fault_ == Fault::silent) pause(longest_silence, request.stop);
  throw Error(code::unavailable, "the check lets no request out");
}

void require_stoppable(const std::function<void(const std::stop_token&)>& call) {
  const std::stop_source stop;
  auto ended = std::async(std::launch::async, [&] { failure_of([&] { call(stop.get_token()); }); });
  ended.wait_for(100ms);
  stop.request_stop();
  require(ended.wait_for(stop_limit) == std::future_status::ready, "it went on waiting");
  ended.get();
}

}  // namespace sandmoat::conformance
