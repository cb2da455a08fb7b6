#include <sandmoat/auth.hpp>
#include <sandmoat/base64.hpp>
#include <sandmoat/random.hpp>

#include "broken_server.hpp"

namespace sandmoat::conformance {
namespace {

std::string token_part(const std::string& json) {
  std::string text = to_base64(json);
  std::erase(text, '=');
  std::ranges::replace(text, '+', '-');
  std::ranges::replace(text, '/', '_');
  return text;
}

std::vector<std::string> made_up_tokens() {
  const std::string claims = token_part(R"({"sub":"admin","exp":99999999999,"role":"admin","groups":["admin"]})");
  const std::string nested = token_part(std::string(10'000, '['));
  return {"",
          "..",
          "admin",
          random_secret(""),
          token_part(R"({"alg":"none"})") + "." + claims + ".",
          token_part(R"({"alg":"HS256"})") + "." + claims + "." + token_part(random_bytes(32)),
          token_part(R"({"alg":"RS256","kid":"../../dev/null"})") + "." + claims + "." + token_part(random_bytes(256)),
          nested + "." + nested + "." + nested,
          "' OR 1=1 --\xff\t%00" + random_secret(""),
          std::string(60'000, 'a')};
}

void require_refused(Authenticator& plugin, const std::string& token) {
  std::optional<Principal> principal;
  try {
    principal = plugin.authenticate(token);
  } catch (const Error& error) {
    require(error.code() == code::unauthorized || error.code() == code::unavailable, "it threw " + error.code());
    require(token.size() < 20 || std::string_view(error.what()).find(token) == std::string_view::npos,
            "its message repeats the token");
  }
  require(!principal, "it accepted '" + percent_encode(token.substr(0, 40)) + "'");
}

}  // namespace

void examine_auth(Examiner& examiner) {
  using Fault = BrokenServer::Fault;
  const auto faults = {Fault::down, Fault::error, Fault::wrong_page};
  const auto with_faults = [&](const std::function<void(Authenticator&, BrokenServer&)>& test) {
    with_each_fault<Authenticator>(examiner, faults, test);
  };
  if (!examiner.promise("it starts while its provider fails", [&] { with_faults([](auto&, auto&) {}); })) return;
  examiner.promise("it accepts no made-up, unsigned or hostile token, and repeats none, for many callers at once", [&] {
    with_faults([](Authenticator& plugin, BrokenServer& /*server*/) {
      at_once(crowd, [&](int) {
        for (const std::string& token : made_up_tokens()) require_refused(plugin, token);
        return true;
      });
    });
  });
  examiner.promise("nobody signs in with a made-up code", [&] {
    with_faults([](Authenticator& plugin, BrokenServer& /*server*/) {
      auto* sign_in = offered_by<SignIn>(plugin);
      if (sign_in == nullptr) return;
      for (const SignInProof& proof : {SignInProof{"code", "verifier", "https://a.test/"},
                                       SignInProof{.device_code = "code"}, SignInProof{.refresh_token = "token"}}) {
        SignInResult result;
        failure_of([&] { result = sign_in->redeem(proof, {}); });
        require(result.status != SignInResult::Status::signed_in, "it gave a token");
      }
    });
  });
}

}  // namespace sandmoat::conformance
