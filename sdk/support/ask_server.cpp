#include <thread>

#include <sandmoat/ask_server.hpp>
#include <sandmoat/pause.hpp>

namespace sandmoat {

ServerAnswer ask_server(HttpClient& client, ServerRequest request, Duration timeout, const std::stop_token& stop) {
  // The client's own timeout is for silence, which a server that answers very slowly never reaches.
  const std::stop_source hang_up;
  const std::stop_callback on_stop(stop, [&] { hang_up.request_stop(); });
  const std::jthread timer([&](const std::stop_token& answered) {
    if (pause(timeout, answered)) hang_up.request_stop();
  });
  const auto too_late = [&] {
    return Error(code::unavailable, stop.stop_requested() ? "the request was cancelled"
                                                          : request.url.server.text() + " did not answer within " +
                                                                std::to_string(timeout.count()) + " ms");
  };

  const bool has_body = request.method != "GET";
  if (has_body) request.headers["content-length"] = std::to_string(request.body.size());
  StringReader body(std::move(request.body));
  const HttpRequest sent{request.method, request_target(request.url), std::move(request.headers),
                         has_body ? &body : nullptr, hang_up.get_token()};
  ServerAnswer answer;
  try {
    const HttpResponse response = client.send(request.url, sent, timeout);
    answer = {response.status, read_all(response.body.get(), 4, "the answer of " + request.url.server.text())};
  } catch (const Error& error) {
    throw hang_up.stop_requested() ? too_late() : Error(code::unavailable, error.what());
  }
  if (hang_up.stop_requested()) throw too_late();
  return answer;
}

}  // namespace sandmoat
