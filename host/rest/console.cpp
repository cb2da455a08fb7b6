#include "host/input/text.hpp"
#include "host/install/install.hpp"
#include "host/rest/call.hpp"

namespace sandmoat::host {
namespace {

// Its own files alone, and no way to turn text into markup or code.
constexpr const char* console_policy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

Response installed_file(const std::string& name, const char* type) {
  auto text = read_file(helper_dir() + "/console/" + name, 1 * MiB);
  if (!text) throw Error(code::not_found, "the console has no file " + quote(name));
  return plain_response(std::move(*text), type);
}

Response console_page(const Call& /*call*/) {
  Response response = installed_file("index.html", "text/html; charset=utf-8");
  response.headers["content-security-policy"] = console_policy;
  response.headers["cross-origin-opener-policy"] = "same-origin";
  return response;
}

Response console_file(const Call& call) {
  constexpr std::array<std::pair<std::string_view, const char*>, 3> types{
      {{".js", "text/javascript; charset=utf-8"}, {".css", "text/css; charset=utf-8"}, {".svg", "image/svg+xml"}}};
  const std::string& name = call.params.at("file");
  for (const auto& [ending, type] : types) {
    if (name.ends_with(ending) && is_dns_label(name.substr(0, name.size() - ending.size()))) {
      return installed_file(name, type);
    }
  }
  throw Error(code::not_found, "the console has no file " + quote(name));
}

}  // namespace

std::vector<Route> console_routes() {
  return {
      {"GET", "/", console_page, {}, {.access = Access::anyone, .urgent = true, .is_page = true}},
      {"GET", "/console/{file}", console_file, {}, {.access = Access::anyone, .urgent = true}},
  };
}

}  // namespace sandmoat::host
