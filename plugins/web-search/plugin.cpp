// `GET /search?q=WORDS&limit=N`. Only the words go to the provider, and only titles, URLs and snippets come back.
#include <mutex>

#include <sandmoat/json.hpp>
#include <sandmoat/secret_mask.hpp>
#include <sandmoat/service.hpp>

namespace sandmoat::search {
namespace {

using json::Json;
using namespace std::chrono_literals;

// These two are Brave's.
constexpr std::size_t max_query = 400;
constexpr std::int64_t max_results = 20;
constexpr std::size_t max_text = 2000;
constexpr Duration answer_timeout = 30s;

Error bad_setting(const std::string& name, const std::string& problem) {
  return {code::invalid, "`plugin.web-search." + name + "` " + problem};
}

class WebSearch : public Service {
 public:
  WebSearch(Host& host, const Settings& settings)
      : host_(host),
        provider_(settings.get<std::string>("provider").value_or("")),
        url_(settings.get<Url>("url").value_or(Url{true, {"api.search.brave.com", 443}})),
        key_(settings.secret("key")),
        per_minute_(settings.get<std::int64_t>("per_minute").value_or(60)) {
    if (!is_brave() && provider_ != "searxng") throw bad_setting("provider", "must be searxng or brave");
    if (!is_brave() && !settings.values.contains("url")) throw bad_setting("url", "is required for searxng");
    if (is_brave() != key_.has_value())
      throw bad_setting("key", is_brave() ? "is required for brave" : "is for brave alone");
    static_cast<void>(present_key());
    if (per_minute_ < 1) throw bad_setting("per_minute", "must be at least 1");
    const std::string route = is_brave() ? "/res/v1/web/search" : "/search";
    if (!url_.path.ends_with(route)) url_.path += route;
  }

  void start(HttpClient& client) override { client_ = &client; }

  HttpResponse serve(const ServiceCall& call, const HttpRequest& request) override {
    if (path_in(request.target).size() > 1) throw Error(code::not_found, "the route is /search?q=WORDS");
    if (request.method != "GET") throw Error(code::method_not_allowed, "/search takes GET");
    const auto parameters = parameters_in(request.target, {"q", "limit"});
    const std::string query = value_of(parameters, "q");
    const auto characters = std::ranges::count_if(query, [](unsigned char byte) { return byte / 64U != 2; });
    if (query.find_first_not_of(' ') == std::string::npos || query.size() > 4 * max_query ||
        std::cmp_greater(characters, max_query)) {
      throw Error(code::invalid, "`q` must have 1 to 400 characters");
    }
    const std::int64_t limit = parameters.contains("limit") ? whole_number(parameters.at("limit")).value_or(0) : 10;
    if (limit < 1 || limit > max_results) throw Error(code::invalid, "`limit` must be a whole number from 1 to 20");
    count(call.run);
    call.record("search " + query, "");

    const std::string key = present_key();
    const Mask mask(std::vector{key});
    const Json answer = ask(query, limit, key, request.stop);
    // Brave leaves `web` out when it has found nothing.
    const Json& results = json::member(is_brave() ? json::member(answer, "web") : answer, "results");
    if (!answer.is_object() || !(results.is_array() || (is_brave() && results.is_null()))) {
      throw Error(code::unavailable, provider_ + " gave no list of results");
    }
    Json items = Json::array();
    for (const Json& result : results) {
      if (std::ssize(items) == limit || json::text_in(result, "url").empty()) continue;
      items.push_back({{"title", shown(result, "title", mask)},
                       {"url", shown(result, "url", mask)},
                       {"snippet", shown(result, is_brave() ? "description" : "content", mask)}});
    }
    // Nothing found and nobody asked are not the same.
    if (const Json& down = json::member(answer, "unresponsive_engines"); items.empty() && !down.empty()) {
      throw Error(code::unavailable, "SearXNG found nothing, and these engines failed: " +
                                         mask.redacted(json::write(down)).substr(0, 500));
    }
    return json::response({{"items", items}, {"next", nullptr}});
  }

 private:
  [[nodiscard]] bool is_brave() const { return provider_ == "brave"; }

  [[nodiscard]] std::string present_key() const {
    std::string key = key_ ? key_->value() : "";
    if (std::ranges::any_of(key, [](char c) { return c <= ' ' || c > '~'; })) {
      throw bad_setting("key", "must be printable ASCII, with no space");
    }
    return key;
  }

  static std::string shown(const Json& result, const char* name, const Mask& mask) {
    const std::string text = json::text_in(result, name);
    return mask.is_found_in(text) ? "" : text.substr(0, max_text);
  }

  void count(const std::string& run) {
    const std::scoped_lock lock(mutex_);
    if (const Time now = host_.now(); now >= minute_ends_) {
      minute_ends_ = now + 1min;
      searches_.clear();
    }
    if (++searches_[run] <= per_minute_) return;
    throw Error(code::limit_reached, "a run can make " + std::to_string(per_minute_) + " web searches in a minute");
  }

  Json ask(const std::string& query, std::int64_t limit, const std::string& key, const std::stop_token& stop) {
    HttpRequest request{"GET",
                        url_.path + "?" + url_.query + (url_.query.empty() ? "q=" : "&q=") + percent_encode(query),
                        {{"accept", "application/json"}},
                        nullptr,
                        stop};
    request.target +=
        is_brave() ? "&count=" + std::to_string(limit) + "&result_filter=web&text_decorations=false" : "&format=json";
    if (is_brave()) request.headers["x-subscription-token"] = key;
    const HttpResponse response = client_->send(url_, request, answer_timeout);
    if (response.status == 429)
      throw Error(code::limit_reached, "the search provider wants fewer requests; wait a moment");
    if (response.status != 200) {
      const char* hint = is_brave()
                             ? "; check the key, and that the search has at most 50 words"
                             : "; check that its `search.formats` has json, and that its limiter admits this host";
      throw Error(code::unavailable, provider_ + " answered " + std::to_string(response.status) + hint);
    }
    return json::parse(read_all(response.body.get(), 8, "the provider's answer"), code::unavailable,
                       "the provider's answer");
  }

  Host& host_;
  std::string provider_;
  Url url_;
  std::optional<RotatingSecret> key_;
  std::int64_t per_minute_;
  HttpClient* client_ = nullptr;
  std::mutex mutex_;
  Time minute_ends_;
  std::map<std::string, std::int64_t> searches_;
};

constexpr std::array settings{
    Setting{"provider", SettingType::text, "searxng or brave.", true},
    Setting{"url", SettingType::url, "The SearXNG instance. For brave, the default is its own."},
    Setting{"key", SettingType::rotating_secret, "For brave."},
    Setting{"per_minute", SettingType::integer, "Searches, for each run at each host. Default: 60."},
};
constexpr std::array capabilities{"search"};

}  // namespace
}  // namespace sandmoat::search

const sandmoat::Descriptor sandmoat_plugin{
    .kind = sandmoat::Service::kind,
    .name = "web-search",
    .version = SANDMOAT_VERSION,
    .summary = "Web search, through SearXNG or Brave",
    .settings = sandmoat::search::settings,
    .capabilities = sandmoat::search::capabilities,
    .create = sandmoat::construct<sandmoat::search::WebSearch>,
};
