#include <regex>

#include <gtest/gtest.h>

#include <sandmoat/digest.hpp>

#include "drive/paths.hpp"
#include "drive/words.hpp"
#include "storage/signature.hpp"
#include "tests/support/property.hpp"

namespace sandmoat::drive {
namespace {

// The example of GET Object in Amazon's description of Signature Version 4.
TEST(Drive, SignsAsAmazonDoes) {
  using namespace std::chrono;
  const storage::Bucket bucket{
      .server = {true, {"examplebucket.s3.amazonaws.com", 443}},
      .region = "us-east-1",
      .access_key = {"the example", [] { return "AKIAIOSFODNN7EXAMPLE"; }},
      .secret_key = {"the example", [] { return "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"; }}};
  HttpRequest request{"GET", "/test.txt", {{"range", "bytes=0-9"}}};
  sign(request, bucket, sha256_hex(""), sys_days(2013y / May / 24));
  EXPECT_TRUE(request.headers.at("authorization")
                  .ends_with("Signature=f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41"));
}

std::string made_of(const std::vector<std::string>& parts) {
  std::string text;
  for (const std::string& part : *rc::gen::container<std::vector<std::string>>(rc::gen::elementOf(parts))) text += part;
  return text;
}

RC_GTEST_PROP(Drive, NoPathThatIsTakenLeavesItsFolder, ()) {
  const std::string given = made_of({"/", "/a", ".", "..", "%2e", "%2F", "%00", "%", "%C0%AF", "b", "%E6%9D%B1"});
  for (std::size_t end = 0; end <= std::min<std::size_t>(given.size(), 24); ++end) {
    try {
      const std::string path = read_path(given.substr(0, end));
      for (const char* part : {"//", "/./", "/../"})
        RC_ASSERT(path.empty() || ("/" + path + "/").find(part) == std::string::npos);
      RC_ASSERT(read_path("/" + percent_encode(path, true)) == path);
    } catch (const Error& error) {
      RC_ASSERT(error.code() == code::invalid);
    }
  }
}

RC_GTEST_PROP(Drive, ASearchIsAlwaysQuotedTerms, ()) {
  const std::string query = "x " + made_of({"\"", " ", "*", "NOT", "(", ":", "東", "\xe6"}).substr(0, 100);
  const std::string shape = std::regex_replace(expression_for(query), std::regex("\"[^\"]+\""), "t");
  RC_ASSERT(std::regex_match(shape, std::regex(R"(t( AND (t\*?|\(t OR t\)))*)")));
}

}  // namespace
}  // namespace sandmoat::drive
