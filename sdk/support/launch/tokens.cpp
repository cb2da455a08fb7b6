#include "tokens.hpp"

#include <functional>
#include <numeric>

#include <sandmoat/random.hpp>
#include <sandmoat/text.hpp>

namespace sandmoat::launch {
namespace {

constexpr std::chrono::seconds token_life{600};

// Compares in constant time, so that timing does not reveal how much of a token was right.
bool same(std::string_view one, std::string_view other) {
  return one.size() == other.size() &&
         std::transform_reduce(one.begin(), one.end(), other.begin(), 0, std::bit_or<>(), std::bit_xor<>()) == 0;
}

}  // namespace

std::string random_hex() { return to_hex(random_bytes(32)); }

std::string Tokens::issue(const Sandbox& sandbox) {
  const std::scoped_lock lock(mutex_);
  const Issued& token = issued_[sandbox.name] = {sandbox.uid, random_hex(), clock_.now() + token_life};
  return sandbox.name + "." + token.secret;
}

void Tokens::withdraw(const std::string& sandbox) {
  const std::scoped_lock lock(mutex_);
  issued_.erase(sandbox);
}

std::optional<TokenReview> Tokens::review(const std::string& token) {
  const std::size_t dot = token.find('.');
  const std::scoped_lock lock(mutex_);
  const auto found = issued_.find(token.substr(0, dot));
  if (found == issued_.end() || !same(found->second.secret, token.substr(dot + 1)) ||
      clock_.now() >= found->second.expires_at) {
    return std::nullopt;
  }
  return TokenReview{found->first, found->second.uid, {broker_name}};
}

}  // namespace sandmoat::launch
