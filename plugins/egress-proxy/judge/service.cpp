#include "service.hpp"

namespace sandmoat::egress {

HttpRequest service_request(const Message& request, const Target& target, std::stop_token stop) {
  HttpRequest made{
      .method = std::string(request.method), .target = target.path + target.query, .stop = std::move(stop)};
  for (const Field& field : request.fields) {
    if (request.is_local(field) || field.is("authorization")) continue;
    const auto [entry, added] = made.headers.emplace(lower(field.name), field.value);
    if (!added) entry->second.append(", ").append(field.value);
  }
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
