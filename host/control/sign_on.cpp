#include "host/control/sign_on.hpp"

#include "core/failures.hpp"
#include "host/input/text.hpp"

namespace sandmoat::host {
namespace {

constexpr std::size_t longest_subject = 256;

TokenHolder holder_of(Principal principal, const std::string& actor_prefix, Time now) {
  const std::string& subject = principal.subject;
  if (subject.empty() || subject.size() > longest_subject || printable(subject) != subject) {
    throw Error(code::unauthorized, "its subject must be 1 to 256 bytes of text, with no control character");
  }
  if (principal.expires_at && *principal.expires_at <= now) throw Error(code::unauthorized, "it has expired");
  return {{actor_prefix + subject, std::move(principal.roles)}, principal.expires_at};
}

}  // namespace

// A stranger is told why a token is refused, but nothing about the way to the provider.
Error SignOn::public_form(const Provider& provider, const Error& error) const {
  if (error.code() == code::unauthorized || error.code() == code::unsupported) return error;
  // Strangers can cause this at will, so it is the plugin that warns, when its provider begins to fail.
  host_.log(LogLevel::debug, provider.name + ": " + error.what());
  return {code::unavailable, provider.name + " cannot use its provider; the server's log says why"};
}

TokenHolder SignOn::authenticate(const std::string& token) const {
  std::optional<Error> first_failure;
  for (const Provider& provider : providers_) {
    std::optional<TokenHolder> holder;
    const auto failure = core::error_from([&] {
      auto principal = provider.plugin->authenticate(token);
      if (principal) holder = holder_of(std::move(*principal), provider.actor_prefix, host_.now());
    });
    if (holder) return std::move(*holder);
    // Two instances may share an issuer and differ in their audience, so the rest are still asked.
    if (failure && (!first_failure || failure->code() != code::unauthorized)) {
      first_failure = public_form(provider, *failure);
    }
  }
  if (!first_failure) throw Error(code::unauthorized, "the server does not know this key, or the issuer of this token");
  if (first_failure->code() != code::unauthorized) throw Error(*first_failure);
  throw Error(code::unauthorized, std::string("the token is refused: ") + first_failure->what());
}

std::vector<std::string> SignOn::sign_in_names() const {
  std::vector<std::string> names;
  for (const Provider& provider : providers_) {
    if (offered_by<SignIn>(*provider.plugin) != nullptr) names.push_back(provider.name);
  }
  return names;
}

void SignOn::use_sign_in(const std::string& name, const std::function<void(SignIn&)>& step) {
  const auto provider = std::ranges::find(providers_, name, &Provider::name);
  SignIn* sign_in = provider == providers_.end() ? nullptr : offered_by<SignIn>(*provider->plugin);
  if (sign_in == nullptr) throw Error(code::not_found, "this server has no sign-in called " + quote(name));
  const auto place = sign_ins_.try_take(name, 1);
  if (!place) throw Error(code::limit_reached, "too many people are signing in at once; try again");
  if (const auto failure = core::error_from([&] { step(*sign_in); })) throw public_form(*provider, *failure);
}

std::string SignOn::authorization_url(const std::string& name) {
  std::string url;
  use_sign_in(name, [&](SignIn& sign_in) { url = sign_in.authorization_url(); });
  return url;
}

DeviceAuthorization SignOn::begin_device_flow(const std::string& name, const std::stop_token& stop) {
  DeviceAuthorization begun;
  use_sign_in(name, [&](SignIn& sign_in) { begun = sign_in.begin_device_flow(stop); });
  return begun;
}

SignOn::Redeemed SignOn::redeem(const std::string& name, const SignInProof& proof, const CallFacts& call,
                                const std::stop_token& stop) {
  Redeemed redeemed;
  Caller& caller = redeemed.holder.caller;
  caller.actor = unknown_actor;
  try {
    use_sign_in(name, [&](SignIn& sign_in) { redeemed.result = sign_in.redeem(proof, stop); });
    if (redeemed.result.status != SignInResult::Status::signed_in) return redeemed;
    redeemed.holder = authenticate(redeemed.result.token);
    if (!caller.reads_metrics()) caller.require_some_project();
  } catch (const Error& error) {
    refusals_.note(caller.actor, call, error);
    throw;
  }
  // The provider has used up the proof, so a store that is down must not cost the person their token.
  if (proof.refresh_token.empty()) journal_.defer("", "", note_of(SignedIn{call.address}, caller.actor));
  return redeemed;
}

}  // namespace sandmoat::host
