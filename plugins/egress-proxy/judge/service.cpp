#include "service.hpp"

namespace sandmoat::egress {
namespace {

Headers passed_headers(const Message& request) {
  Headers headers;
  for (const Field& field : request.fields) {
    if (request.is_local(field)) continue;
    const auto [entry, added] = headers.emplace(lower(field.name), field.value);
    if (!added) entry->second.append(", ").append(field.value);
  }
  return headers;
}

}  // namespace

OutgoingRequest inspected_request(const Message& request, const Target& target, std::string_view body) {
  const Url url{target.tls, target.to, target.path, target.query.empty() ? "" : target.query.substr(1)};
  OutgoingRequest made{std::string(request.method), url, passed_headers(request), body};
  // At the gateway's own routes, this is the run's key.
  if (target.kind == Target::Kind::gateway) made.headers.erase("authorization");
  return made;
}

HttpRequest service_request(const Message& request, const Target& target, std::stop_token stop) {
  HttpRequest made{.method = std::string(request.method),
                   .target = target.path + target.query,
                   .headers = passed_headers(request),
                   .stop = std::move(stop)};
  made.headers.erase("authorization");
  if (request.framing == Message::Framing::sized) made.headers["content-length"] = std::to_string(request.length);
  return made;
}

std::string service_head(const HttpResponse& response) {
  const auto breaks = [](std::string_view text) { return text.find_first_of({"\r\n\0", 3}) != std::string_view::npos; };
  bool sound = response.status >= 200 && response.status < 600;
  std::string head = "HTTP/1.1 " + std::to_string(response.status) + " \r\n";
  for (const auto& [name, value] : response.headers) {
    sound = sound && !breaks(name) && !breaks(value);
    const Field field{name, value};
    if (!field.is("content-length") && !field.is("transfer-encoding") && !field.is("connection")) {
      append_field(head, name, value);
    }
  }
  if (!sound) throw Error(code::unavailable, "the service's answer is not valid HTTP");
  return head;
}

}  // namespace sandmoat::egress
