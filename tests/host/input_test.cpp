#include <sandmoat/base64.hpp>

#include "host/input/field.hpp"
#include "host/input/quantity.hpp"
#include "host/input/text.hpp"
#include "tests/support/helpers.hpp"
#include "tests/support/property.hpp"

namespace sandmoat::host {
namespace {

using namespace std::chrono_literals;
using test::failure_of;
using testing::HasSubstr;

TEST(Quantity, Sizes) {
  for (const char* text : {"512Mi", "512MiB", "512m", "512M", " 512 mib ", "0.5Gi", "536870912"}) {
    EXPECT_EQ(parse_size(text), 512 * MiB) << text;
  }
  EXPECT_EQ(parse_size("1.5 GB"), 1'500'000'000);
  for (const char* text : {"", "MiB", "-1", "1,5GB", "1.2.3m", "5 megs", "1e9", "1Gi 2Mi", "99999999999T", "nan"}) {
    EXPECT_EQ(parse_size(text), std::nullopt) << text;
  }
}

TEST(Quantity, Durations) {
  for (const char* text : {"90s", "90", "1m30s", "1m 30s", "1.5m", "1.5 min", "90000ms"}) {
    EXPECT_EQ(parse_duration(text), 90s) << text;
  }
  EXPECT_EQ(parse_duration("2d"), 48h);
  for (const char* text : {"", "s", "1h30", "-5s", "1:30", "5 fortnights", "1,5h"}) {
    EXPECT_EQ(parse_duration(text), std::nullopt) << text;
  }
}

TEST(Quantity, Cpu) {
  for (const char* text : {"0.5", ".5", "500m"}) EXPECT_EQ(parse_cpu(text), 500) << text;
  for (const char* text : {"", "half", "0,5", "50%", "1Gi"}) EXPECT_EQ(parse_cpu(text), std::nullopt) << text;
}

RC_GTEST_PROP(Quantity, ADurationReadsAsItIsWritten, (std::uint32_t milliseconds)) {
  RC_ASSERT(parse_duration(format_duration(Duration(milliseconds))) == Duration(milliseconds));
}

RC_GTEST_PROP(Text, EncodingsGiveTheBytesBack, (const std::string& bytes)) {
  RC_ASSERT(from_base64(to_base64(bytes)) == bytes);
  RC_ASSERT(percent_decode(percent_encode(bytes)) == bytes);
}

TEST(Text, Base64ThatIsDamagedIsRefused) {
  for (const char* text : {"aGk", "a*k=", "aGk=aGk=", "="}) EXPECT_EQ(from_base64(text), std::nullopt) << text;
}

TEST(Text, NothingPrintableDrivesATerminal) {
  EXPECT_EQ(printable("a\x1b[2J\r\n\xc2\x9b\xff caf\xc3\xa9"), "a\\x1B[2J\\x0D\\n\\u009B\\xFF caf\xc3\xa9");
  EXPECT_EQ(printable("a\n\tb\a", true), "a\n\tb\\x07");
}

TEST(Json, LimitsAreNamed) {
  const auto nested = [](std::size_t depth) {
    return "{\"a\":" + std::string(depth, '[') + std::string(depth, ']') + "}";
  };
  EXPECT_EQ(failure_of([&] { parse_json(nested(30)); }), "no error");
  EXPECT_THAT(failure_of([&] { parse_json(nested(200'000)); }), HasSubstr("more than 32 levels"));
  EXPECT_THAT(failure_of([] { parse_json(R"({"a": 1, "a": 2})"); }), HasSubstr("'a' twice"));
  EXPECT_THAT(failure_of([] { parse_json(std::string("{}\0{", 4)); }), HasSubstr("NUL"));
  EXPECT_THAT(failure_of([] { static_cast<void>(parse_json(R"({"n": 18446744073709551617})")["n"].integer(0, 9)); }),
              HasSubstr("`n` must be a whole number from 0 to 9"));
}

TEST(Json, ASyntaxErrorDoesNotQuoteTheInput) {
  const std::string failure = failure_of([] { parse_json(R"({"env": {"KEY": "hunter2)"); });
  EXPECT_THAT(failure, HasSubstr("line 1, column"));
  EXPECT_THAT(failure, Not(HasSubstr("hunter2")));
}

TEST(Toml, DeepNestingIsAnErrorAndNoCrash) {
  std::string dotted = "a";
  for (int i = 0; i < 100'000; ++i) dotted += ".a";
  for (const std::string& text :
       {dotted + " = 1", dotted.substr(0, 1999) + " = 1", "a = " + std::string(100'000, '[')}) {
    EXPECT_THAT(failure_of([&] { parse_toml(text, {"/f.toml"}); }), HasSubstr("invalid_request: /f.toml"));
  }
}

}  // namespace
}  // namespace sandmoat::host
