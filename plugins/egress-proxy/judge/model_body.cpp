#include "model_body.hpp"

#include <nlohmann/json.hpp>

#include <sandmoat/http_helpers.hpp>
#include <sandmoat/text.hpp>

#include "model_call.hpp"
#include "names.hpp"
#include "reasons.hpp"

namespace sandmoat::egress {
namespace {

using Json = nlohmann::json;

constexpr std::size_t max_depth = 256;

Error hosted_tool(std::string_view type) {
  return needs_provider_tools("the tool `" + percent_encode(type.substr(0, 64)) + "`");
}

// What has been read of one item of `tools`. Some types run in the sandbox or at the provider, as other members say.
struct Tool {
  std::string type;
  bool says_client = false;
  bool says_provider = false;

  [[nodiscard]] bool reaches_nothing() const {
    if (is_among(type, {"tool_search", "shell"})) return says_client && !says_provider;
    // The provider runs `tool_search_tool_`, but only over the request's own tools.
    const Names versioned{"bash_2",   "browser_toolset_2", "computer_2",        "computer_toolset_2",
                          "memory_2", "text_editor_2",     "tool_search_tool_", "wait_2"};
    return is_among(type, {"function", "custom", "namespace", "local_shell", "apply_patch", "computer",
                           "computer_use_preview"}) ||
           std::ranges::any_of(versioned, [&](std::string_view prefix) { return type.starts_with(prefix); });
  }
};

// It builds no tree.
class Inspector : public Json::json_sax_t {
 public:
  explicit Inspector(const Model& model) : model_(model), is_gemini_(model.api == Model::Api::gemini) {}

  NestedLimits limits;

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return take_limit(std::nullopt); }
  bool number_unsigned(number_unsigned_t value) override { return take_limit(value); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return take_limit(std::nullopt); }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(std::size_t /*size*/) override { return enter(); }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }
  bool parse_error(std::size_t at, const std::string& /*token*/, const Json::exception& /*error*/) override {
    throw bad_body("is not JSON, from byte " + std::to_string(at));
  }

  bool key(string_t& name) override {
    levels_.back().key = plain_key(name, model_.api);
    if (!is_gemini_ || !guards()) return true;
    // Here a tool is an object with one key, and a list of one may be written without its brackets.
    if (named_above(1) == "tools" && !is_among(key_above(0), {"functiondeclarations", "computeruse"})) {
      throw hosted_tool(name);
    }
    if (is_among(key_above(0), {"filedata", "cachedcontent"})) throw needs_provider_tools("`" + name + "`");
    return true;
  }

  bool string(string_t& value) override {
    take_limit(std::nullopt);
    if (is_gemini_) require_operators_model(value);
    if (!guards()) return true;
    const Names links{"image_url", "file_url", "audio_url", "video_url"};
    const bool link = is_among(key_above(0), links) ||
                      (key_above(0) == "url" && (key_above(1) == "source" || is_among(key_above(1), links)));
    if (link && !value.starts_with("data:")) throw needs_provider_tools("a link to a picture or file");
    if (key_above(0) == "file_id") throw needs_provider_tools("`file_id`");
    if (!is_gemini_) describe_tool(value);
    return true;
  }

 private:
  struct Level {
    std::string key;  // The current one. It is empty in an array.
    Tool tool;        // If this object is an item of `tools`.
  };

  [[nodiscard]] bool guards() const { return !model_.provider_tools && data_depth_ == 0; }
  [[nodiscard]] std::string_view key_above(std::size_t levels) const {
    return levels < levels_.size() ? std::string_view(levels_[levels_.size() - 1 - levels].key) : "";
  }
  // The same, but it looks through arrays.
  [[nodiscard]] std::string_view named_above(std::size_t levels) const {
    while (levels < levels_.size() && key_above(levels).empty()) ++levels;
    return key_above(levels);
  }

  void describe_tool(const std::string& value) {
    const auto says = [](Tool& tool, bool client) { (client ? tool.says_client : tool.says_provider) = true; };
    if (key_above(2) == "tools" && key_above(0) == "type") {
      Tool& tool = levels_.back().tool;
      if (!tool.type.empty() && tool.type != value) throw bad_body("has a tool with two types");
      if (value.empty()) throw hosted_tool(value);
      tool.type = value;
    }
    if (key_above(2) == "tools" && key_above(0) == "execution") says(levels_.back().tool, value == "client");
    if (key_above(3) == "tools" && key_above(1) == "environment" && key_above(0) == "type") {
      says(levels_[levels_.size() - 2].tool, value == "local");
    }
  }

  // The requests within a batch each name their model again.
  void require_operators_model(const std::string& value) const {
    if (model_.model.empty() || key_above(0) != "model" || levels_.size() == 1 || data_depth_ != 0) return;
    if (value == model_.model || value == gemini_name_of(model_)) return;
    throw Error(reason::not_inference, "a `model` within the request must be " + gemini_name_of(model_));
  }

  bool take_limit(std::optional<std::uint64_t> number) {
    if (!is_gemini_ || levels_.size() != 2 || key_above(1) != "generationconfig") return true;
    const bool is_output = key_above(0) == "maxoutputtokens";
    if (!is_output && key_above(0) != "candidatecount") return true;
    if (!number || *number > UINT32_MAX) throw bad_body("has a limit in `generationConfig` that is not a whole number");
    std::int64_t& limit = is_output ? limits.output_tokens : limits.candidates;
    limit = std::max(limit, static_cast<std::int64_t>(*number));
    return true;
  }

  // A schema, a tool call's arguments or metadata is the client's own data, and may have any keys.
  [[nodiscard]] bool holds_data() const {
    const std::string_view key = key_above(0);
    if (levels_.size() <= 1) return key == "metadata";
    if (is_gemini_) {
      return is_among(named_above(1), {"functiondeclarations", "generationconfig", "functioncall"}) ||
             (key == "response" && key_above(1) == "functionresponse");
    }
    const std::string_view top = levels_.front().key;
    const bool in_tool = top == "tools" || key_above(2) == "tools";
    return (in_tool && is_among(key, {"parameters", "input_schema", "input_examples", "output_schema"})) ||
           (top == "messages" && levels_.size() == 5 && key == "input") ||
           (top == "input" && levels_.size() == 3 && key == "arguments") ||
           (is_among(top, {"response_format", "text", "output_config", "output_format"}) && key == "schema");
  }

  bool enter() {
    if (levels_.size() == max_depth) throw bad_body("is nested more than 256 levels deep");
    const bool data = holds_data();
    levels_.emplace_back();
    if (data && data_depth_ == 0) data_depth_ = levels_.size();
    return true;
  }
  bool leave() {
    if (const Tool& tool = levels_.back().tool; !tool.type.empty() && !tool.reaches_nothing()) {
      throw hosted_tool(tool.type);
    }
    if (data_depth_ == levels_.size()) data_depth_ = 0;
    levels_.pop_back();
    return true;
  }

  const Model& model_;
  bool is_gemini_;
  std::vector<Level> levels_;
  std::size_t data_depth_ = 0;
};

}  // namespace

NestedLimits inspect_model_body(const Model& model, std::string_view body) {
  // The parser would take a NUL for the end.
  if (body.find('\0') != std::string_view::npos) throw bad_body("holds a NUL byte");
  Inspector inspector(model);
  Json::sax_parse(body, &inspector);
  return inspector.limits;
}

std::string plain_key(std::string_view key, Model::Api api) {
  std::string plain = lower(key);
  if (api == Model::Api::gemini) std::erase(plain, '_');
  return plain;
}

Error bad_body(const std::string& problem) { return {code::invalid, "the request's body " + problem}; }

Error needs_provider_tools(const std::string& what) {
  return {reason::not_inference, what +
                                     " would have the provider reach out or read its files, which needs "
                                     "`provider_tools` in the model's configuration"};
}

}  // namespace sandmoat::egress
