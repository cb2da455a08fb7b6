// Who a caller is, and how a person gets a token. The server speaks to the provider for its clients, so that they need
// neither a way to it nor its client secret.
#include <sandmoat/roles.hpp>

#include "host/input/text.hpp"
#include "host/rest/call.hpp"
#include "host/rest/present.hpp"

namespace sandmoat::host {
namespace {

constexpr std::size_t longest_proof = 16 * KiB;

Json present_caller(const Caller& caller) {
  Json roles = Json::array();
  for (const RoleBinding& binding : caller.roles) {
    roles.push_back({{"role", role_name(binding.role)},
                     {"projects", is_project_role(binding.role) ? Json(binding.projects) : Json::array()}});
  }
  return {{"actor", caller.actor}, {"roles", std::move(roles)}};
}

Response whoami(const Call& call) { return json_response(present_caller(call.caller)); }

Response list_sign_ins(const Call& call) {
  return page_response(Page<std::string>{call.parts.sign_on.sign_in_names()},
                       [](const std::string& name) { return Json{{"name", name}}; });
}

Response get_sign_in(const Call& call) {
  const std::string& name = call.params.at("provider");
  return json_response({{"name", name}, {"authorization_url", call.parts.sign_on.authorization_url(name)}});
}

Response begin_device_flow(const Call& call) {
  static_cast<void>(call.body({}));
  const auto begun = call.parts.sign_on.begin_device_flow(call.params.at("provider"), call.request.stop);
  return json_response({{"device_code", begun.device_code},
                        {"user_code", begun.user_code},
                        {"verification_uri", begun.verification_uri},
                        {"verification_uri_complete", or_null(begun.verification_uri_complete)},
                        {"interval", thousandths(begun.interval.count())},
                        {"expires_in", thousandths(begun.expires_in.count())}});
}

SignInProof read_proof(const Call& call) {
  const Field body = call.body({"code", "code_verifier", "redirect_uri", "device_code", "refresh_token"});
  const auto text = [&](const char* name) { return body[name].text(longest_proof).value_or(""); };
  SignInProof proof{text("code"), text("code_verifier"), text("redirect_uri"), text("device_code"),
                    text("refresh_token")};
  if (std::ranges::count(std::array{proof.code.empty(), proof.device_code.empty(), proof.refresh_token.empty()},
                         false) != 1) {
    body.fail("must have one of `code`, `device_code` and `refresh_token`");
  }
  if (!proof.code.empty() && (proof.code_verifier.empty() || proof.redirect_uri.empty())) {
    body["code"].fail("needs `code_verifier` and `redirect_uri`");
  }
  return proof;
}

Response redeem(const Call& call) {
  using Status = SignInResult::Status;
  const auto [result, holder] =
      call.parts.sign_on.redeem(call.params.at("provider"), read_proof(call), call.facts, call.request.stop);
  if (result.status != Status::signed_in) {
    return json_response({{"status", result.status == Status::pending ? "pending" : "slow_down"}});
  }
  // A length of time, and not a time, since the client's clock may be wrong.
  const Json expires_in = holder.expires_at ? thousandths((*holder.expires_at - system_now()).count()) : Json();
  return json_response({{"status", "signed_in"},
                        {"token", result.token},
                        {"refresh_token", or_null(result.refresh_token)},
                        {"expires_in", expires_in},
                        {"caller", present_caller(holder.caller)}});
}

}  // namespace

std::vector<Route> sign_in_routes() {
  const RouteTraits asks_provider{.access = Access::anyone, .blocks = true, .never_stored = true};
  return {
      {"GET", "/v1/whoami", whoami},
      {"GET", "/v1/sign-in", list_sign_ins, {}, {.access = Access::anyone, .urgent = true}},
      {"GET", "/v1/sign-in/{provider}", get_sign_in, {}, asks_provider},
      {"POST", "/v1/sign-in/{provider}/device", begin_device_flow, {}, asks_provider},
      {"POST", "/v1/sign-in/{provider}/token", redeem, {}, asks_provider},
  };
}

}  // namespace sandmoat::host
