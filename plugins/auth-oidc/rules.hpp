#pragma once

#include <sandmoat/auth.hpp>
#include <sandmoat/json.hpp>

namespace sandmoat::oidc {

/// Turns a token's claims into a name and roles.
class Rules {
 public:
  /// Reads `rules` and `name_claim`.
  explicit Rules(const Settings& settings);

  /// Throws `unauthorized` if the claims name nobody.
  [[nodiscard]] Principal apply(const json::Json& claims) const;
  [[nodiscard]] std::vector<std::string> named_projects() const;

 private:
  struct Rule {
    std::string claim;
    std::string value;
    RoleBinding gives;
  };
  std::vector<Rule> rules_;
  std::string name_claim_;
};

}  // namespace sandmoat::oidc
