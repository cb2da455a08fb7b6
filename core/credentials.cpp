#include "core/credentials.hpp"

#include "core/document.hpp"
#include "core/grants.hpp"
#include "core/rules.hpp"

namespace sandmoat::core {
namespace {

// Whoever can write to the store can then move a value neither to another run nor to other hosts.
std::string context_of(const OwnCredential& credential, const Run& run) {
  return to_text(Json::array(
      {run.id, credential.name, document::write(credential.hosts), credential.header, credential.plain_http}));
}

Credential unsealed(const OwnCredential& own, const Run& run, const Policy& policy) {
  Credential credential{
      .name = own.name, .hosts = own.hosts, .header = own.header, .plain_http = own.plain_http, .from_caller = true};
  const auto text = policy.sealer->unseal(context_of(own, run), own.sealed);
  credential.has_lapsed = !text;
  if (text) {
    const Json value = Json::parse(*text);
    value.at("value").get_to(credential.value);
    value.at("secrets").get_to(credential.secrets);
  }
  return credential;
}

const OwnCredential* find_own(const Run& run, const std::string& name) {
  const auto found = std::ranges::find(run.own_credentials, name, &OwnCredential::name);
  return found == run.own_credentials.end() ? nullptr : &*found;
}

OwnCredential sealed(Credential given, const Run& run, const Policy& policy) {
  if (const OwnCredential* earlier = find_own(run, given.name)) {
    keep_masking(given, unsealed(*earlier, run, policy));
  }
  OwnCredential own{given.name, given.hosts, given.header, given.plain_http};
  own.sealed = policy.sealer->seal(context_of(own, run), to_text({{"value", given.value}, {"secrets", given.secrets}}));
  return own;
}

bool share_a_server(const Rule& one, const Rule& other) {
  const std::array<std::uint16_t, 4> ports{one.port, other.port, 80, 443};
  return std::ranges::any_of(ports, [&](std::uint16_t port) {
    const auto both_cover = [&](const std::string& host) {
      return port != 0 && covers(one, {host, port}) && covers(other, {host, port});
    };
    return both_cover(one.host) || both_cover(other.host);
  });
}

// The gateway would refuse each such request, for the reason that `Credential::from_caller` gives.
void require_apart(const OwnCredential& own, const Credential& configured) {
  for (const Rule& rule : own.hosts) {
    if (std::ranges::none_of(configured.hosts, std::bind_front(share_a_server, rule))) continue;
    throw Error(code::invalid, "the credential '" + own.name + "' cannot be for " + entry_text(rule) +
                                   ", because the run's configured credential '" + configured.name + "' is");
  }
}

}  // namespace

void set_credentials(Run& run, const CredentialRequest& wanted, const Project& project, const Policy& policy) {
  std::vector<std::string> named;
  std::vector<OwnCredential> own;
  std::vector<OwnCredential> kept;
  for (const std::string& name : wanted.named) {
    if (const OwnCredential* earlier = find_own(run, name)) {
      kept.push_back(*earlier);
      continue;
    }
    if (std::ranges::count(run.credentials, name) == 0) {
      require_named("credential", name, project, &Ceiling::credentials, policy.credentials.contains(name), policy);
    }
    named.push_back(name);
  }
  std::vector<Rule> held = run.template_allow;
  for (const OwnCredential& earlier : run.own_credentials) {
    held.insert(held.end(), earlier.hosts.begin(), earlier.hosts.end());
  }
  for (const Credential& given : wanted.given) {
    if (policy.credentials.contains(given.name)) {
      throw Error(code::invalid, "a credential with a `value` needs a name of its own, and '" + given.name +
                                     "' is that of a configured one");
    }
    require_allowed(given.hosts, project, held);
    own.push_back(sealed(given, run, policy));
  }
  // Of two for the same header the first wins, and that must be the newer.
  own.insert(own.end(), kept.begin(), kept.end());
  for (const OwnCredential& one : own) {
    if (std::ranges::count(own, one.name, &OwnCredential::name) > 1) {
      throw Error(code::invalid, "`credentials` has the name '" + one.name + "' twice");
    }
    for (const std::string& name : named) {
      if (policy.credentials.contains(name)) require_apart(one, policy.credentials.at(name));
    }
  }
  run.credentials = std::move(named);
  run.own_credentials = std::move(own);
}

std::vector<Credential> credentials_of(const Run& run, const Policy& policy) {
  std::vector<Credential> credentials;
  for (const auto& name : run.credentials) {
    if (policy.credentials.contains(name)) credentials.push_back(policy.credentials.at(name));
  }
  for (const OwnCredential& own : run.own_credentials) credentials.push_back(unsealed(own, run, policy));
  return credentials;
}

}  // namespace sandmoat::core
