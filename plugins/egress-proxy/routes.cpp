#include "routes.hpp"

#include <ctime>

#include <nlohmann/json.hpp>

namespace sandmoat::egress {
namespace {

using Json = nlohmann::ordered_json;

std::string text_of(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n"; }
Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

std::string format_time(Time time) {
  const std::time_t seconds = std::chrono::system_clock::to_time_t(time);
  std::tm parts{};
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%FT%TZ", ::gmtime_r(&seconds, &parts))};
}

}  // namespace

Answer problem(unsigned status, const char* code, const std::string& detail) {
  return {status, text_of({{"type", "about:blank"}, {"status", status}, {"code", code}, {"detail", detail}})};
}

Answer route(const Identity& caller, std::string_view method, std::string_view target) {
  if (!target.starts_with('/')) return problem(403, code::forbidden, "this run may reach no outside host");
  if (target.substr(0, target.find('?')) != "/run") {
    return problem(404, code::not_found, "the gateway's only route is /run");
  }
  if (method != "GET") return problem(405, code::method_not_allowed, "/run takes GET");
  return {200, text_of({{"id", caller.run},
                        {"project", caller.project},
                        {"task", or_null(caller.task)},
                        {"agent", or_null(caller.agent)},
                        {"sandbox", {{"name", caller.sandbox}, {"address", caller.address}}},
                        {"identity", caller.attested ? "attested" : "key"},
                        {"expires_at", format_time(caller.expires_at)}})};
}

}  // namespace sandmoat::egress
