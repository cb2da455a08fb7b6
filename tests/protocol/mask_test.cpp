#include "protocol/wire/mask.hpp"

#include <ctime>

#include "tests/support/helpers.hpp"

namespace sandmoat::wire {
namespace {

// Each `%` stands for a secret.
std::string with_secret(std::string_view form, std::string_view secret) {
  std::string text;
  for (const char c : form) text += c == '%' ? secret : std::string_view(&c, 1);
  return text;
}

TEST(Mask, HidesEachFormAndNothingAroundIt) {
  for (const char* form : {
           "curl -H 'Authorization: Bearer %' https://a.test",
           "curl -H \"proxy-authorization:basic %\" url; rm x",
           "curl -H 'Authorization: % %' url",
           "send Authorization: token % to it",
           "use Bearer % there",
           "curl -H 'Cookie: %; %' url",
           "git clone https://u:%@a.test/r && psql postgres://me@corp:%@%@db:5432/x",
           "https://%@a.test https://%:x-oauth-basic@a.test redis://:%@a.test",
           "curl -u me:% url | curl -sSu 'me:% %' | curl -ume:% --proxy-user=me:% -u %: url",
           "login --password % --token=% --api-key '% %;%' -token % --verbose",
           "curl -H X-Api-Key:% -H 'PRIVATE-TOKEN: %' url",
           "https://a.test/?access_token=%&page=2&key=%&X-Amz-Signature=%",
           "API_KEY=% PGPASSWORD=\"% %\" STRIPE_KEY='$A%' DB_PASS=%;make",
           "password: %\nclient_secret = '%'\nos.environ[\"GH_TOKEN\"] = \"%\"",
           R"({"apiKey": "%", "token": null, "headers": {"Authorization": "Bearer %"}})",
           R"({"command":"curl -d \"{\\\"password\\\":\\\"%\\\"}\" -H \"Authorization: Bearer %\"\nsecret=%\nls"})",
           R"(run(["login", "--password", "%", "-u", "me:%"]))",
           "TOKEN=$(login --password %) SECRET='%",
       }) {
    std::string expected = with_secret(form, "***");
    for (const char* twice : {"*** ***", "***;***", "***; ***", "***@***", "$A***"}) {
      for (std::size_t at = 0; (at = expected.find(twice)) != std::string::npos;) {
        expected.replace(at, std::strlen(twice), "***");
      }
    }
    EXPECT_EQ(masked(with_secret(form, "s3.cr+t=")), expected);
  }
  EXPECT_EQ(masked("echo ghp_0123456789abcdefghijklmn;"), "echo ***;");
}

TEST(Mask, HidesTheWholeOfASecretWithPunctuation) {
  for (const char* form : {"curl -H 'Authorization: Bearer %' url", "use Bearer % there", "X-Api-Key: %",
                           "git clone https://u:%@a.test/r; ls"}) {
    for (const char* secret : {"12|s3cret", "s3&cr;et", "s3(c)<ret>", "s3c/r+et=", "$Ecret3"}) {
      EXPECT_EQ(masked(with_secret(form, secret)), with_secret(form, "***")) << secret;
    }
  }
  EXPECT_EQ(masked("HTTPS://s3cret@a.test"), "HTTPS://***@a.test");
}

TEST(Mask, LeavesWhatIsNoSecret) {
  for (const char* text : {
           "docker run -u 1000:1000 x; date -u +%H:%M; pip install -U git+https://a.test/r; sort -u a",
           "ssh://git@a.test:22/r https://a.test:8443/@scope/name",
           "http://[::1]/@scope http://a.test:$PORT/@scope http://a.test:port/ me@a.test",
           "max_tokens=5 --password-file f --no-password db --token --verbose sorted(x, key=len)",
           "token = next(); if (token == end) Token::reset(); grep \"password=\" file \"x\"",
           "API_KEY=$KEY curl -H \"Authorization: Bearer ${TOKEN}\" --password \"$(cat file)\"",
           "",
           "token=",
           "Bearer ",
           "-u",
       }) {
    EXPECT_EQ(masked(text), text);
  }
}

TEST(Mask, KnowsWhereArgumentsEnd) {
  using Words = std::vector<std::string>;
  EXPECT_EQ(masked(Words{"x", "--password", "a b;c", "--token=a b", "-u", "me:a b", "--user=me:a;b", "API_KEY=a&b"}),
            (Words{"x", "--password", "***", "--token=***", "-u", "me:***", "--user=me:***", "API_KEY=***"}));
  EXPECT_EQ(masked(Words{"sh", "-cu", "TOKEN=a make a:b", "--token", "--next", ""}),
            (Words{"sh", "-cu", "TOKEN=*** make a:b", "--token", "--next", ""}));
}

// If the rest of the text were read again at each repeat, one long text would cost 64 times as much as its 64 parts.
TEST(Mask, TakesLinearTime) {
  for (const std::string_view piece :
       {"a", "a://", "a://b:", "-u=", "-u ", "-u \"", "-u \\'", "-ua:", "token=$A,", "token=\"$A ", "cookie:$A ",
        "cookie:\"$A", "Bearer ", "\\", "token ", " ", "a://b:c/", "token: $A;"}) {
    const auto cpu_time = [&](std::size_t size, int repeats) {
      std::string text;
      while (text.size() < size) text += piece;
      const std::clock_t began = std::clock();
      for (int done = 0; done < repeats; ++done) masked(text);
      return std::clock() - began;
    };
    EXPECT_LT(cpu_time(256 * KiB, 1), (8 * cpu_time(4 * KiB, 64)) + (CLOCKS_PER_SEC / 20)) << piece;
  }
}

}  // namespace
}  // namespace sandmoat::wire
