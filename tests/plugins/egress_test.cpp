#include "core/rules.hpp"
#include "egress-proxy/judge/addresses.hpp"
#include "egress-proxy/judge/audit.hpp"
#include "egress-proxy/judge/hello.hpp"
#include "egress-proxy/judge/masking.hpp"
#include "egress-proxy/judge/meter.hpp"
#include "egress-proxy/judge/model_request.hpp"
#include "tests/support/hello.hpp"
#include "tests/support/helpers.hpp"
#include "tests/support/property.hpp"

namespace sandmoat::egress {
namespace {

using namespace std::chrono_literals;
using test::failure_of;
using testing::HasSubstr;
using testing::StartsWith;

TEST(Addresses, EachRangeEndsWhereItShould) {
  for (const char* text : {"0.1.2.3",
                           "10.255.255.255",
                           "100.64.0.0",
                           "100.100.100.200",
                           "100.127.255.255",
                           "127.9.9.9",
                           "168.63.129.16",
                           "169.254.169.254",
                           "172.16.0.0",
                           "172.31.255.255",
                           "192.0.0.192",
                           "192.168.0.1",
                           "198.19.255.255",
                           "224.0.0.1",
                           "255.255.255.255",
                           "::",
                           "::1",
                           "::10.0.0.1",
                           "::ffff:10.0.0.1",
                           "::ffff:0:a00:1",
                           "64:ff9b::a00:1",
                           "64:ff9b:1::1",
                           "2002:a00:1::",
                           "2001::1",
                           "fc00::1",
                           "fe80::1",
                           "ff02::1"}) {
    EXPECT_FALSE(Address::parse(text).is_public()) << text;
  }
  for (const char* text :
       {"9.255.255.255", "11.0.0.0", "100.63.255.255", "100.128.0.0", "172.15.255.255", "172.32.0.0", "198.20.0.0",
        "223.255.255.255", "::ffff:11.0.0.1", "64:ff9b::b00:1", "2002:b00:1::", "2001:200::1", "2a00::1"}) {
    EXPECT_TRUE(Address::parse(text).is_public()) << text;
  }
}

TEST(Hello, ANameIsKnownOnlyWhenTheHelloIsWhole) {
  const std::string hello = test::client_hello("A.test");
  for (std::size_t size = 0; size < hello.size(); ++size) {
    EXPECT_EQ(read_server_name(core::matcher(), hello.substr(0, size)), std::nullopt);
  }
  EXPECT_EQ(read_server_name(core::matcher(), hello), "a.test");
  EXPECT_THAT(failure_of([] { read_server_name(core::matcher(), test::client_hello({"a.test\0b", 8})); }),
              StartsWith("invalid_request"));
}

TEST(Messages, AChunkLineCannotGrowWithoutBound) {
  for (const std::string start : {"1;", "0\r\nA: "}) {
    Message message(Message::Kind::request);
    message.parse_head("PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n", 1000);
    std::string content;
    EXPECT_THAT(failure_of([&] { message.parse_body(start + std::string(20'000, 'a'), content); }),
                HasSubstr("over 16KiB"));
  }
}

TEST(Audits, AFloodIsCountedAndTheNextMinuteStartsAfresh) {
  Audit audit;
  const Time start(1000h);
  int alone = 0;
  for (int i = 0; i < 1000; ++i) alone += audit.stands_alone({.to = {"a.test", 80}}, start) ? 1 : 0;
  EXPECT_EQ(alone, 100);
  EXPECT_TRUE(audit.stands_alone({.to = {"b.test", 80}}, start));
  EXPECT_FALSE(audit.summary_is_due(start + 9s));
  EXPECT_TRUE(audit.summary_is_due(start + 10s));
  EXPECT_EQ(audit.take_summary().at(0).count, 900);
  EXPECT_TRUE(audit.stands_alone({.to = {"a.test", 80}}, start + 60s));
}

std::string verdict(const std::string& body, bool provider_tools = false) {
  return failure_of(
      [&] { prepare_model_request({.provider_tools = provider_tools}, ModelCall::Kind::responses, body); });
}

TEST(ModelRequests, WhatWouldHaveTheProviderReachOutNeedsTheOperatorsWord) {
  for (const char* body :
       {R"({"tools":[{"type":"web_search"}]})", R"({"tools":[{"TYPE":"web_fetch_20250910"}]})",
        R"({"mcp_servers":[{}]})", R"({"prompt":{"variables":{"input":{"image_url":"https://a.test"}}}})",
        R"({"input":[{"content":[{"file_url":"https://a.test"}]}]})", R"({"input":[{"content":[{"file_id":"f"}]}]})",
        R"({"messages":[{"content":[{"input":{}},{"source":{"u\u0072l":"//a.test"}}]}]})"}) {
    EXPECT_THAT(verdict(body), StartsWith("not_inference")) << body;
    EXPECT_EQ(verdict(body, true), "no error");
  }
  for (const char* body :
       {R"({"tools":[{"type":"bash_20250124"},{"input_schema":{"file_id":"a"}}],"background":false})",
        R"({"messages":[{"content":[{"type":"tool_use","input":{"image_url":"https://a.test"}}]}]})",
        R"({"input":[{"image_url":"data:image/png,"}]})"}) {
    EXPECT_EQ(verdict(body), "no error") << body;
  }
}

TEST(ModelRequests, AToolPassesOnlyIfItSaysThatItRunsInTheSandbox) {
  for (const char* tool :
       {R"({"type":"tool_search","execution":"client"})", R"({"type":"wait_20261101"})",
        R"({"environment":{"type":"local"},"type":"shell"})", R"({"type":"browser_toolset_20260801"})",
        R"({"type":"function","parameters":{"tools":[{"type":"array"}],"file_id":"f"}})"}) {
    EXPECT_EQ(verdict(std::string(R"({"tools":[)") + tool + "]}"), "no error") << tool;
    EXPECT_EQ(verdict(std::string(R"({"input":[{"type":"additional_tools","tools":[)") + tool + "]}]}"), "no error");
  }
  for (const char* tool :
       {R"({"type":"tool_search"})", R"({"type":"tool_search","execution":"server","execution":"client"})",
        R"({"type":"shell"})", R"({"type":"shell","environment":{"type":"container_auto"}})",
        R"({"type":"function","execution":"client"},{"type":"shell"})",
        R"({"type":"namespace","tools":[{"type":"mcp"}]})"}) {
    EXPECT_THAT(verdict(std::string(R"({"tools":[)") + tool + "]}"), StartsWith("not_inference")) << tool;
    EXPECT_THAT(verdict(std::string(R"({"input":[{"tools":[)") + tool + "]}]}"), StartsWith("not_inference")) << tool;
  }
  EXPECT_THAT(verdict(R"({"tools":[{"type":"web_search","type":"function"}]})"), StartsWith("invalid_request"));
}

TEST(ModelRequests, GeminisFormatIsJudgedInEverySpellingThatItTakes) {
  const Model gemini{.api = Model::Api::gemini, .model = "ours"};
  const auto judged = [&](const char* body) {
    return failure_of([&] { prepare_model_request(gemini, ModelCall::Kind::content, body); });
  };
  for (const char* body :
       {R"({"tools":[{"googleSearch":{}}]})", R"({"tools":{"url_context":{}}})", R"({"cached_content":"c"})",
        R"({"tools":[{"functionDeclarations":[],"codeExecution":{}}]})",
        R"({"contents":[{"parts":[{"file_data":{"fileUri":"https://a.test"}}]}]})",
        R"({"contents":[{"parts":[{"functionResponse":{"parts":[{"fileData":{}}]}}]}]})",
        R"({"generateContentRequest":{"tools":[{"fileSearch":{}}]}})", R"({"requests":[{"model":"models/other"}]})"}) {
    EXPECT_THAT(judged(body), StartsWith("not_inference")) << body;
  }
  for (const char* body :
       {R"({"tools":[{"functionDeclarations":[{"parametersJsonSchema":{"tools":{"a":1},"fileData":1}}]}]})",
        R"({"contents":[{"parts":[{"functionCall":{"args":{"model":"x","fileData":1}}}]}]})",
        R"({"contents":[{"parts":[{"functionResponse":{"response":{"tools":[{"a":1}]}}}]}]})",
        R"({"requests":[{"model":"models/ours"}]})"}) {
    EXPECT_EQ(judged(body), "no error") << body;
  }
  for (const char* body :
       {R"({"generationConfig":{},"generation_config":{}})", R"({"generationConfig":{"max_output_tokens":"9"}})"}) {
    EXPECT_THAT(judged(body), StartsWith("invalid_request")) << body;
  }
  const auto made = prepare_model_request(gemini, ModelCall::Kind::content,
                                          R"({"generationConfig":{"maxOutputTokens":10,"candidateCount":3}})");
  EXPECT_EQ(made.most_tokens, std::ssize(made.body) + 30);
}

TEST(ModelRequests, ABodyThatServersCouldReadDifferentlyIsRefused) {
  for (const std::string& body : std::vector<std::string>{R"({"stream":true,"stream":false})",
                                                          R"({"m\u006fdel":"a"})",
                                                          "[]",
                                                          "{} {}",
                                                          R"({"n":10.0})",
                                                          R"({"max_tokens":"9"})",
                                                          R"({"n_predict":-1})",
                                                          "",
                                                          {"{}\0x", 4},
                                                          R"({"a":)" + std::string(100'000, '[')}) {
    EXPECT_THAT(verdict(body), StartsWith("invalid_request")) << body.substr(0, 50);
  }
}

TEST(ModelRequests, NestedValuesKeepTheirBytes) {
  const auto made = prepare_model_request({}, ModelCall::Kind::chat,
                                          R"({"a": {"z": 1.0, "b": 18446744073709551617}, "n": 2, "max_tokens": 10})");
  EXPECT_EQ(made.body, R"({"a":{"z": 1.0, "b": 18446744073709551617},"max_tokens":10,"n":2})");
  EXPECT_EQ(made.most_tokens, std::ssize(made.body) + 20);
}

TEST(Meters, TheModelsOwnWordsCannotPassForUsage) {
  Meter meter(400, false);
  meter.feed(R"(data: {"choices":[{"delta":{"content":"\ndata: [DONE]\n","usage":{"total_tokens":1}}}]})"
             "\n\n",
             false);
  EXPECT_FALSE(meter.finished());
  EXPECT_TRUE(meter.spending().estimated);
  EXPECT_EQ(meter.spending().tokens.input, 100);
}

TEST(Meters, ARunningTotalInAStreamThatBreaksOffIsAnEstimate) {
  Meter meter(400, false);
  meter.feed(R"(data: {"type":"message_start","message":{"usage":{"input_tokens":7,"output_tokens":1}}})"
             "\n"
             R"(data: {"delta":{"text":"twelve bytes"}})"
             "\n",
             false);
  const Spending spent = meter.spending();
  EXPECT_EQ(std::tuple(spent.tokens.input, spent.tokens.output, spent.estimated), std::tuple(7, 3, true));
}

std::size_t any_below(std::size_t end) { return *rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, end)); }

// The second secret starts within the first, and the third within itself.
const std::vector<std::string> overlapping_secrets{"s3cret/value", "value+more%", "abababab"};

std::string text_with_echoes() {
  const std::vector<std::string> words{"s3cret", "/",  "%2F",  "\\/", "value",       "+more",
                                       "%",      "25", "abab", "\n",  "s3cret/value"};
  std::string text;
  for (std::size_t count = 1 + any_below(200); count > 0; --count) text += words[any_below(words.size())];
  return text;
}

std::string masked_at_once(std::string text) {
  Mask(overlapping_secrets).overwrite(text, true);
  return text;
}

RC_GTEST_PROP(Masks, AStreamIsMaskedAlikeHoweverItIsCut, ()) {
  const std::string text = text_with_echoes();
  Mask mask(overlapping_secrets);
  std::string passed;
  for (std::size_t at = 0, size = 0; at < text.size(); at += size) {
    size = any_below(9);
    std::string piece = text.substr(at, size);
    mask.overwrite(piece, at + size >= text.size());
    passed += piece;
  }
  RC_ASSERT(passed == masked_at_once(text));
  RC_ASSERT(passed.size() == text.size());
  RC_ASSERT(!mask.is_found_in(passed));
}

TEST(Masks, WhatIsHeldBackDoesNotShowWhetherAGuessIsRight) {
  for (const char* guess : {"ghp_0123456", "ghp_012345X", "ghp_XXXXXXX"}) {
    Mask mask({"ghp_0123456789abcdefghijklmnopqrstuvwxyz"});
    std::string piece = std::string("text ") + guess;
    mask.overwrite(piece, false);
    EXPECT_EQ(piece, "text ");
  }
}

RC_GTEST_PROP(Masks, ARangeIsThatPartOfTheMaskedWhole, ()) {
  const std::string text = text_with_echoes();
  const std::size_t first = any_below(text.size());
  const std::size_t last = first + any_below(20);
  Message request(Message::Kind::request);
  request.parse_head(
      "GET / HTTP/1.1\r\nRange: bytes=" + std::to_string(first) + "-" + std::to_string(last) + "\r\n\r\n", 999);
  Masking masking(overlapping_secrets, request);

  const std::string asked = masking.request_fields().back().second;
  const std::size_t from = std::stoul(asked.substr(asked.find('=') + 1));
  std::string body = text.substr(from, std::stoul(asked.substr(asked.find('-') + 1)) + 1 - from);
  const std::string total = any_below(2) == 0 ? "*" : std::to_string(text.size());
  Message response(Message::Kind::response);
  response.parse_head("HTTP/1.1 206 \r\nContent-Range: bytes " + std::to_string(from) + "-" +
                          std::to_string(from + body.size() - 1) + "/" + total + "\r\n\r\n",
                      999);
  masking.begin(response);
  masking.pass(body, true);
  RC_ASSERT(body == masked_at_once(text).substr(first, last + 1 - first));
}

}  // namespace
}  // namespace sandmoat::egress
