#include "tests/fuzz/targets.hpp"

#include <filesystem>
#include <fstream>
#include <functional>
#include <iostream>

#include <sandmoat/base64.hpp>
#include <sandmoat/streams.hpp>

#include "auth-oidc/rules.hpp"
#include "auth-oidc/signing_keys.hpp"
#include "core/grants.hpp"
#include "core/json.hpp"
#include "core/rules.hpp"
#include "egress-proxy/judge/hello.hpp"
#include "egress-proxy/judge/meter.hpp"
#include "egress-proxy/judge/model_request.hpp"
#include "egress-proxy/judge/websocket.hpp"
#include "guest/dns.hpp"
#include "host/input/rules.hpp"
#include "host/net/http_parser.hpp"
#include "host/net/websocket_codec.hpp"
#include "mcp-connectors/filter.hpp"
#include "protocol/wire/protocol.hpp"
#include "tests/support/hello.hpp"

#define PROMISE(holds) \
  if (!(holds)) throw std::logic_error("broken: " #holds)

namespace sandmoat::fuzz {
namespace {

using egress::Message;
constexpr auto npos = std::string_view::npos;

bool accepts(const std::function<void()>& step) {
  try {
    step();
    return true;
  } catch (const Error&) {
    return false;
  }
}

bool host(std::string_view bytes) {
  const HostPort read = core::parse_host_port(bytes).value_or(HostPort());
  if (read.host.empty()) return false;
  PROMISE(core::parse_host_port(read.text()) == read);
  PROMISE(read.host.find_first_not_of(is_address(read.host) ? "0123456789abcdef.:[]"
                                                            : "abcdefghijklmnopqrstuvwxyz0123456789-_.") == npos);
  in_addr address{};
  PROMISE(is_address(read.host) || ::inet_aton(read.host.c_str(), &address) == 0);
  PROMISE(!core::host_matches("*.a.test", read.host) || lower(bytes).find(".a.test") != npos);
  return true;
}

// The bytes are a token's header, claims and signature, on a line each. No mutation can hit on a signature.
bool token(std::string_view bytes) {
  static const oidc::SigningKeys keys(json::Json::parse(R"({"keys":[{"kty":"RSA","e":"AQAB","n":")" +
                                                        std::string(344, '_') + R"("},{"kty":"EC","crv":"P-256",
          "x":"axfR8uEsQkf4vOblY6RA8ncDfYEt6zOg9KE5RdiYwpY","y":"T-NC4v4af5uO5-tKfA-eFivOM1drMV7Oy7ZAaDe_UfU"}]})"));
  std::vector<std::string> parts = split(bytes, '\n');
  for (std::string& part : parts) {
    part = to_base64(part);
    std::erase(part, '=');
    std::ranges::replace(part, '+', '-');
    std::ranges::replace(part, '/', '_');
  }
  PROMISE(!oidc::read_token(std::string(bytes)) || std::ranges::count(bytes, '.') == 2);
  const auto read = oidc::read_token(join(parts, "."));
  if (!read) return false;
  PROMISE(!keys.has_signed(*read));
  return accepts([&] {
    oidc::SigningKeys::require_known_algorithm(*read);
    PROMISE(oidc::check_claims(read->claims, "a", Time()) > Time());
    PROMISE(oidc::Rules(Settings()).apply(read->claims).roles.empty());
  });
}

bool resolver(std::string_view bytes) {
  namespace dns = guest::dns;
  const auto query = dns::read_query(bytes);
  if (!query) return false;
  // The name goes into the line of a request to the gateway.
  PROMISE(query->name.size() <= 253 &&
          query->name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") == npos);
  const std::string answer = dns::answer(*query, dns::Status::found, 0x1c000002);
  PROMISE(answer.size() <= 512 && answer.starts_with(bytes.substr(0, 2)) && answer.ends_with({"\x1c\0\0\2", 4}));
  PROMISE(answer.substr(12, query->asked.size() - 12) == bytes.substr(12, query->asked.size() - 12));
  PROMISE(!dns::read_query(answer));  // Otherwise a forged sender could have the resolver talk to itself for ever.
  return true;
}

bool rule(std::string_view bytes) {
  std::vector<Rule> rules;
  if (!accepts([&] { rules = host::read_rules(host::parse_json(bytes)["allow"]); })) return false;
  PROMISE(host::read_rules(host::Field(rules_as<Json>(rules), {})) == rules);
  for (const Rule& one : rules) {
    PROMISE(core::is_within(one, {one}));
    PROMISE(!core::covers(one, {"a.com", 443}) || one.host == "a.com");
    PROMISE(one.paths.empty() || !core::permits_path(one, "/a/../b"));
  }
  return true;
}

// A pattern, a space, and a path.
bool path(std::string_view bytes) {
  const std::string_view pattern = bytes.substr(0, std::min(bytes.find(' '), core::max_path_pattern));
  const std::string_view text = bytes.substr(std::min(pattern.size() + 1, bytes.size()), 256);
  // The textbook table: whether the pattern so far matches each beginning of the text.
  std::vector<bool> row(text.size() + 1);
  row[0] = true;
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    const bool deep = pattern.substr(i).starts_with("**");
    std::vector<bool> next = pattern[i] == '*' ? row : std::vector<bool>(row.size());
    for (std::size_t n = 1; n < row.size(); ++n) {
      next[n] = pattern[i] == '*' ? next[n] || (next[n - 1] && (deep || text[n - 1] != '/'))
                                  : row[n - 1] && text[n - 1] == pattern[i];
    }
    row = next;
  }
  PROMISE(core::path_matches(pattern, text) == row.back());
  if (core::permits_path({.paths = {"/public/**"}}, text)) {
    PROMISE(
        std::filesystem::path(core::plain_path(text).value_or("")).lexically_normal().string().starts_with("/public/"));
  }
  return row.back();
}

struct Parsed {
  // It gets `step` more bytes at a time.
  Parsed(Message::Kind kind, std::string_view bytes, std::size_t step) : message(kind) {
    accepts([&] {
      for (std::size_t seen = 0; seen < bytes.size() && !message.done();) {
        seen = std::min(seen + step, bytes.size());
        if (used == 0) used = message.parse_head(bytes.substr(0, seen), 4096);
        if (used > 0) used += message.parse_body(bytes.substr(used, seen - used), body);
      }
      whole = message.done();
    });
  }
  Message message;
  std::string body;
  std::size_t used = 0;
  bool whole = false;
};

void promise_the_same_in_pieces(Message::Kind kind, std::string_view bytes, const Parsed& once) {
  const Parsed slowly(kind, bytes, 1);
  PROMISE(slowly.whole == once.whole);
  PROMISE(!once.whole || (slowly.used == once.used && slowly.body == once.body));
}

bool request(std::string_view bytes) {
  static const Grants grants{.allow = {{"*.b.test"}, {"b.test", 0, {"GET"}, {"/public/**"}}},
                             .credentials = {{"token", {{"a.test"}}, "X-Key", "the secret"}}};
  const Parsed asked(Message::Kind::request, bytes, bytes.size());
  promise_the_same_in_pieces(Message::Kind::request, bytes, asked);
  egress::Target target;
  std::vector<Credential> credentials;
  const auto judge = [&] {
    target = egress::read_target(core::matcher(), asked.message, nullptr);
    require_same_host(core::matcher(), asked.message, target);
    credentials = judge_request(core::matcher(), grants, asked.message, target);
  };
  if (!asked.whole || !accepts(judge) || target.kind != egress::Target::Kind::outside) return false;

  std::string sent = outgoing_request(asked.message, target, credentials, nullptr);
  if (sent.size() > 4096) return true;
  egress::append_content(sent, asked.body, asked.message.framing == Message::Framing::chunked, true);
  const Parsed got(Message::Kind::request, sent, sent.size());
  PROMISE(got.whole || got.message.fields.size() > 256);
  if (!got.whole) return true;
  PROMISE(got.used == sent.size() && got.body == asked.body);
  PROMISE(got.message.method == asked.message.method && got.message.target == target.path + target.query);
  PROMISE(core::parse_host_port(got.message.value("host")).value_or(HostPort()).host == target.to.host);
  PROMISE(credentials.empty() || (target.tls && target.to.host == "a.test" && got.message.count("x-key") == 1));
  PROMISE(target.to.host != "b.test" || (got.message.method == "GET" && target.path.starts_with("/public/")));
  return true;
}

bool response(std::string_view bytes) {
  const Parsed answer(Message::Kind::response, bytes, bytes.size());
  promise_the_same_in_pieces(Message::Kind::response, bytes, answer);
  if (!answer.whole) return false;
  const std::string head = incoming_response(answer.message, Mask({"the secret"}));
  PROMISE(head.find("\r\n\r\n") == npos && head.find("the secret") == npos);
  PROMISE(lower(head).find("\ncontent-length:") == npos && lower(head).find("\ntransfer-encoding:") == npos);
  return true;
}

// What a WebSocket's server sends.
bool masked_frames(std::string_view bytes) {
  const Mask mask({"the/secret"});
  std::string once;
  if (!accepts([&] { once = egress::MaskedFrames(mask).feed(bytes); })) return false;
  egress::MaskedFrames frames(mask);
  std::string slowly;
  for (std::size_t i = 0; i < bytes.size(); ++i) slowly += frames.feed(bytes.substr(i, 1));
  PROMISE(slowly == once && once.size() <= bytes.size());
  for (std::size_t i = 0; i < once.size(); ++i) PROMISE(once[i] == bytes[i] || once[i] == '*');
  return true;
}

bool hello(std::string_view bytes) {
  std::string name;
  if (!accepts([&] { name = egress::read_server_name(core::matcher(), bytes).value_or(""); }) || name.empty())
    return false;
  PROMISE(core::canonical_host(name) == name);
  PROMISE(egress::read_server_name(core::matcher(), bytes.substr(0, bytes.size() / 2)).value_or(name) == name);
  PROMISE(egress::read_server_name(core::matcher(), std::string(bytes) + test::client_hello("other.test")) == name);
  return true;
}

bool model_request(std::string_view bytes) {
  egress::ModelRequest made;
  if (!accepts(
          [&] { made = egress::prepare_model_request({.model = "ours"}, egress::ModelCall::Kind::chat, bytes); })) {
    return false;
  }
  auto expected = nlohmann::json::parse(bytes);
  expected["model"] = "ours";
  if (expected.contains("stream") && expected["stream"] == true) expected["stream_options"]["include_usage"] = true;
  PROMISE(nlohmann::json::parse(made.body) == expected);
  PROMISE(made.most_tokens > std::ssize(made.body));
  return true;
}

bool meter(std::string_view bytes) {
  egress::Meter once(0, false);
  egress::Meter slowly(0, true);
  PROMISE(once.feed(bytes, true) == bytes);
  std::string shown;
  for (std::size_t i = 0; i < bytes.size(); ++i) shown += slowly.feed(bytes.substr(i, 1), i + 1 == bytes.size());
  PROMISE(shown.size() <= bytes.size());
  const Spending spent = once.spending();
  PROMISE(spent.tokens.input >= 0 && spent.tokens.output >= 0);
  PROMISE(spent.estimated || spent.tokens.total() == slowly.spending().tokens.total());
  return !spent.estimated;
}

template <class M>
bool decodes(const wire::Frame& frame) {
  M message;
  if (!accepts([&] { message = wire::decode<M>(frame); })) return false;
  // A map drops a repeated key, so only the second trip has to be exact.
  const std::string again = wire::frame(message);
  PROMISE(again.size() <= wire::header_size + frame.payload.size());
  PROMISE(wire::frame(wire::decode<M>({M::type, again.substr(wire::header_size)})) == again);
  return true;
}

template <class... M>
bool decodes_as_one_of(const wire::Frame& frame) {
  return ((frame.type == M::type && decodes<M>(frame)) || ...);
}

bool frames(std::string_view bytes) {
  using namespace wire;
  std::array<char, header_size> header{};
  Frame frame;
  if (bytes.copy(header.data(), header_size) < header_size ||
      !accepts([&] { frame = open_frame(header, max_reply); })) {
    return false;
  }
  PROMISE(frame.payload.size() <= max_reply);
  if (bytes.copy(frame.payload.data(), frame.payload.size(), header_size) < frame.payload.size()) return false;
  return decodes_as_one_of<Done, Failure, Configure, Attest, Halt, Health, Start, Inspect, Process, Read, Input,
                           CloseInput, CloseOutput, Signal, Resize, Forget, Get, Put, Entry, Remove, Dial, Item, Watch,
                           Tail>(frame);
}

class Trickle : public PieceReader {
 public:
  explicit Trickle(std::string_view bytes) : bytes_(bytes) {}

 private:
  std::string next_piece() override { return std::string(bytes_.substr(std::min(at_++, bytes_.size()), 1)); }

  std::string_view bytes_;
  std::size_t at_ = 0;
};

// A sandbox's message if it starts with a brace, and otherwise a server's events.
bool connector(std::string_view bytes) {
  static const Upstream granted{
      .name = "a", .secrets = {"s3cret-value"}, .operations = std::vector<std::string>{"echo"}};
  if (bytes.starts_with('{')) {
    mcp::Verdict verdict;
    if (!accepts([&] { verdict = mcp::judge(json::parse(bytes, code::invalid, "it"), granted); })) return false;
    if (!verdict.problem.empty()) return false;
    const mcp::Json sent = mcp::Json::parse(json::write(verdict.message));
    const std::string method = json::text_in(sent, "method");
    PROMISE(method != "tools/call" || sent.at("params").at("name") == "echo");
    PROMISE(!method.starts_with("resources/") && !method.starts_with("prompts/"));
    PROMISE(mcp::judge(sent, granted).message == sent);
    return true;
  }
  const auto shown = [](std::unique_ptr<Reader> events) {
    std::string all;
    accepts([&] { all = read_all(mcp::shown_events(std::move(events), granted).get(), 1, "it"); });
    return all;
  };
  const std::string once = shown(std::make_unique<StringReader>(std::string(bytes)));
  PROMISE(shown(std::make_unique<Trickle>(bytes)) == once && once.find(granted.secrets[0]) == npos);
  for (std::size_t at = 0; (at = once.find("\ndata: ", at)) != npos;) {
    at += std::strlen("\ndata: ");
    const mcp::Json message = mcp::Json::parse(once.substr(at, once.find('\n', at) - at));
    const mcp::Json& tools = json::member(json::member(message, "result"), "tools");
    PROMISE(!tools.is_array() ||
            std::ranges::all_of(tools, [](const auto& tool) { return tool.at("name") == "echo"; }));
  }
  return once.find("data: ") != npos;
}

// What the API's server makes of a request whose bytes arrive `step` at a time.
struct ParsedRequest {
  ParsedRequest(std::string_view bytes, std::size_t step) {
    host::http::Parser parser(host::http::Parser::Expect::request);
    whole = accepts([&] {
      while (!parser.finished()) {
        const std::string_view piece = bytes.substr(0, step);
        bytes.remove_prefix(piece.size());
        parser.feed(std::string(piece));
        if (!head) head = parser.take_head();
        if (head) body += parser.take_body();
      }
    });
    PROMISE(parser.finished() == whole);
    rest = parser.take_rest().append(bytes);
  }
  std::optional<host::http::Head> head;
  std::string body;
  std::string rest;
  bool whole = false;
};

bool api_request(std::string_view bytes) {
  bytes = bytes.substr(0, 4096);
  const ParsedRequest once(bytes, 4096);
  const ParsedRequest slowly(bytes, 3);
  PROMISE(slowly.whole == once.whole);
  if (!once.whole || !once.head || !slowly.head) return false;
  const host::http::Head& head = *once.head;
  PROMISE(slowly.head->headers == head.headers && slowly.body == once.body && slowly.rest == once.rest);
  PROMISE(head.chunked ? !head.length : once.body.size() == head.length.value_or(0));
  // A peer to which it is passed reads the same request.
  std::string passed = host::http::format_head(head.method + " " + head.target + " HTTP/1.1", head.headers);
  passed += head.chunked ? host::http::format_chunk(once.body) : once.body;
  if (head.chunked && !once.body.empty()) passed += host::http::format_chunk("");
  const ParsedRequest again(passed, passed.size());
  PROMISE(!again.whole || (again.body == once.body && again.rest.empty()));
  return true;
}

// What a WebSocket's server makes of a client's bytes, which arrive `step` at a time.
host::http::FrameDecoder::Content unframe(std::string_view bytes, std::size_t step) {
  host::http::FrameDecoder decoder(host::http::Side::server);
  for (std::size_t at = 0; at < bytes.size(); at += step) decoder.feed(bytes.substr(at, step));
  return decoder.content();
}

bool websocket(std::string_view bytes) {
  bytes = bytes.substr(0, 4096);
  const auto once = unframe(bytes, 4096);
  const auto slowly = unframe(bytes, 3);
  PROMISE(slowly.ended == once.ended && slowly.ping == once.ping && once.bytes.size() <= bytes.size());
  PROMISE(slowly.bytes == once.bytes && slowly.fault.has_value() == once.fault.has_value());
  PROMISE(slowly.closure.has_value() == once.closure.has_value() && !(once.closure && once.fault));
  // Any bytes come through a message whole, and make a reason that the other side accepts.
  host::http::FrameEncoder client(host::http::Side::client);
  const auto sent = unframe(client.message(bytes) + client.close({.reason = std::string(bytes)}), 1000);
  PROMISE(sent.bytes == bytes && sent.closure && !sent.fault);
  return (once.ended || once.closure) && !once.fault;
}

}  // namespace

const std::vector<Target>& targets() {
  static const std::vector<Target> all{
      {"host", host, {"B.a.test.:8443", "10.0.0.1", "[::ffff:10.0.0.1]:80", "0x7f.a1"}},
      {"rule",
       rule,
       {R"({"allow":["*.a.test","a.com","[::1]:1",{"host":"*.a.com","methods":["GET"],"paths":["/a/**","/%41*"]}]})"}},
      {"path", path, {"/public/** /public/a/.b/%2fc", "/*/a**b*.c /public/a/x.b.c", "** /public/a../%2e.a/"}},
      {"request",
       request,
       {"GET http://b.test/public/a?b HTTP/1.1\r\nHost: b.test\r\nConnection: upgrade, a\r\nUpgrade: websocket\r\nA: "
        "1\r\n\r\n",
        "PUT https://a.test/ HTTP/1.1\r\nHost: a.test:443\r\nX_Key: mine\r\nContent-Length: 3\r\n\r\nabcGET",
        "POST http://c.b.test HTTP/1.1\r\nHost: c.b.test\r\nTransfer-Encoding: "
        "chunked\r\n\r\n2;a=\"b\"\r\nab\r\n1\r\nc\r\n0\r\nA: 1\r\n\r\n"}},
      {"response",
       response,
       {"HTTP/1.1 200 OK\r\nA: the secret\r\nContent-Length: 2\r\n\r\nab", "HTTP/1.1 304 \r\nContent-Length: 2\r\n\r\n",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n"}},
      {"masked-frames", masked_frames, {"\x01\x04the/\x89\x02hi\x80\x06secret", "\x81\x0cthe%2fsecret\x82\x03t&#"}},
      {"hello", hello, {test::client_hello("a.test")}},
      {"model-request",
       model_request,
       {R"({"model":"a","stream":true,"stream_options":{"a":1},"n":2,"max_tokens":9,"messages":[{"content":"\"},\\"}]})",
        R"( { "tools" : [ {"type":"function","parameters":{"file_id":"a"}} ] , "image_url":"data:" } )"}},
      {"meter",
       meter,
       {R"({"usage":{"prompt_tokens":3,"completion_tokens":4}})",
        "data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\ndata: "
        "{\"choices\":[],\"usage\":{\"total_tokens\":7}}\r\n\ndata: [DONE]\n\n"}},
      {"frames",
       frames,
       {wire::frame(wire::Start{1, {.argv = {"a", "b"}, .env = {{"c", "d"}}}}),
        wire::frame(wire::Process{{.id = 2, .argv = {"a"}}}), wire::frame(wire::Entry{{.path = "a/b"}}),
        wire::frame(wire::Failure{"a", "b"})}},
      {"connector",
       connector,
       {R"({"id":1,"method":"tools/call","params":{"name":"echo","arguments":{"a":"some text"},"_meta":{"progressToken":2}}})",
        R"({"id":"resources/read","method":"initialize","params":{"clientInfo":{"name":"prompts/get"}}})",
        ": a\r\nid: 1\ndata: {\"result\":\n: b\ndata: {\"tools\":[{\"name\":\"echo\"},{\"name\":\"hidden\"}]}}\n\n",
        "data: {\"result\":{\"capabilities\":{\"tools\":1},\"a\":\"s3cret-value\"}}\r\r"}},
      {"api-request",
       api_request,
       {"PUT /v1/a?b HTTP/1.1\r\nHost: a\r\nContent-Length: 11\r\nA: b\r\nA: c\r\n\r\nhello thereGET / "
        "HTTP/1.0\r\n\r\n",
        "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n5;a=b\r\nhello\r\n6\r\n there\r\n0\r\nA: b\r\n\r\n"}},
      {"token",
       token,
       {R"({"alg":"RS256"})"
        "\n"
        R"({"aud":["a"],"exp":9,"sub":"s"})"
        "\n" +
            std::string(258, 's'),
        R"({"alg":"ES256"})"
        "\n"
        R"({"aud":"a","exp":9.5,"nbf":1,"sub":"s","email":"e"})"
        "\n" +
            std::string(64, 's')}},
      {"resolver",
       resolver,
       {std::string("id\1\0\0\1\0\0\0\0\0\0\1a\4TEST\0\0\1\0\1", 24),
        std::string("id\1\0\0\1\0\0\0\0\0\1\3b_c\0\0\34\0\1\0\0\51\4\320\0\0\0\0\0\0", 32)}},
      {"websocket",
       websocket,
       {"\x02\x83maskone\x89\x82maskhi\x80\x83masktwo\x82\x80mask",
        "\x82\xfe\x01\x01mask" + std::string(257, 'a') + "\x88\x82mask\x03\xe8"}},
  };
  return all;
}

namespace {
const Target* chosen = nullptr;
}

// libFuzzer leaves flags with two dashes alone. `--target=NAME FOLDER` also writes the samples into the folder.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const std::vector<std::string> arguments(*argv, *argv + *argc);
  for (const Target& target : targets()) {
    if (arguments.size() == 1) std::cout << target.name << std::endl;
    if (arguments.size() < 3 || arguments[1] != "--target=" + target.name) continue;
    chosen = &target;
    for (std::size_t i = 0; i < target.samples.size(); ++i) {
      std::ofstream(arguments[2] + "/sample-" + std::to_string(i)) << target.samples[i];
    }
  }
  if (chosen == nullptr) std::_Exit(arguments.size() == 1 ? 0 : 2);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
  chosen->run({bytes, size});
  return 0;
}

}  // namespace sandmoat::fuzz
