#include "meter.hpp"

#include <nlohmann/json.hpp>

#include "reasons.hpp"

namespace sandmoat::egress {
namespace {

using Json = nlohmann::json;

constexpr std::size_t max_unread = 64 * MiB;
constexpr std::size_t bytes_per_token = 4;
constexpr double most_tokens = 1e12;

const Json& member(const Json& object, const char* name) {
  static const Json absent;
  const auto found = object.find(name);
  return found == object.end() ? absent : *found;
}

std::int64_t sum_of(const Json& usage, std::initializer_list<const char*> names) {
  std::int64_t sum = 0;
  for (const char* name : names) {
    const Json& figure = member(usage, name);
    if (figure.is_number()) sum += static_cast<std::int64_t>(std::clamp(figure.get<double>(), 0.0, most_tokens));
  }
  return sum;
}

Tokens tokens_in(const Json& usage) {
  // Some gateways give the figures under both APIs' names.
  const std::int64_t input =
      std::max({sum_of(usage, {"prompt_tokens"}), sum_of(usage, {"promptTokenCount", "toolUsePromptTokenCount"}),
                sum_of(usage, {"input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"})});
  const std::int64_t output = std::max({sum_of(usage, {"completion_tokens"}), sum_of(usage, {"output_tokens"}),
                                        sum_of(usage, {"candidatesTokenCount", "thoughtsTokenCount"})});
  // A few providers count reasoning in the total alone.
  return {input, std::max(output, sum_of(usage, {"total_tokens", "totalTokenCount"}) - input)};
}

Tokens larger_of(Tokens one, Tokens other) {
  return {std::max(one.input, other.input), std::max(one.output, other.output)};
}

Tokens added(Tokens one, Tokens other) { return {one.input + other.input, one.output + other.output}; }

// The text that one event adds to the answer.
std::size_t size_of_delta(const Json& delta) {
  std::size_t size = 0;
  for (std::vector<const Json*> left{&delta}; !left.empty();) {
    const Json& value = *left.back();
    left.pop_back();
    if (value.is_string()) size += value.get_ref<const std::string&>().size();
    if (!value.is_structured()) continue;
    for (const Json& inner : value) left.push_back(&inner);
  }
  return size;
}

}  // namespace

std::string Meter::feed(std::string_view piece, bool last) {
  if (const std::size_t first = piece.find_first_not_of(" \t\r\n");
      form_ == Form::unknown && first != std::string_view::npos) {
    form_ = piece[first] == '{' || piece[first] == '[' ? Form::object : Form::events;
  }
  if (form_ == Form::unknown) return std::string(piece);
  std::size_t searched = unread_.size();
  unread_ += piece;
  if (unread_.size() > max_unread) {
    throw Error(reason::bad_gateway, "the provider's answer has over 64MiB in one piece");
  }
  if (form_ == Form::object) {
    if (last) read_whole();
    output_size_ = has_output_ ? unread_.size() : 0;
    return std::string(piece);
  }

  std::string kept;
  std::size_t start = 0;
  while (start < unread_.size()) {
    const std::size_t end = unread_.find('\n', searched);
    if (end == std::string::npos && !last) break;
    const std::string_view line =
        std::string_view(unread_).substr(start, end == std::string::npos ? end : end + 1 - start);
    if (read_line(line) && hide_usage_) kept += line;
    searched = start += line.size();
  }
  unread_.erase(0, start);
  return hide_usage_ ? kept : std::string(piece);
}

// Returns whether the line has more than the usage.
bool Meter::read_line(std::string_view line) {
  if (!line.starts_with("data:")) return true;
  line.remove_prefix(line.starts_with("data: ") ? 6 : 5);
  finished_ = finished_ || line.starts_with("[DONE]");
  return read_event(Json::parse(line, nullptr, false));
}

// Anthropic lists the steps of a call in `iterations`. Its main figures cover only those of the type `message`, and so
// leave out such steps as a compaction.
bool Meter::read_usage(const Json& usage) {
  Tokens messages;
  Tokens other_steps;
  for (const Json& step : member(usage, "iterations")) {
    Tokens& sum = member(step, "type") == "message" ? messages : other_steps;
    sum = added(sum, tokens_in(step));
  }
  const Tokens seen = larger_of(tokens_in(usage), messages);
  tokens_ = larger_of(tokens_, seen);
  other_steps_ = larger_of(other_steps_, other_steps);
  return added(seen, other_steps).total() > 0;
}

void Meter::read_whole() {
  // As a tree, a list of embeddings would take many times the memory of its text.
  const auto usage_alone = [](int depth, Json::parse_event_t event, const Json& parsed) {
    return depth != 1 || event != Json::parse_event_t::key || parsed == "usage" || parsed == "usageMetadata";
  };
  const Json whole = Json::parse(unread_, has_output_ ? Json::parser_callback_t() : usage_alone, false);
  // Gemini streams a list of events unless it is asked for the usual form.
  if (whole.is_array()) {
    for (const Json& event : whole) read_event(event);
  } else {
    read_event(whole);
  }
}

// Every one of Gemini's events has figures, but those of the output are whole only once an answer has ended.
void Meter::read_gemini_event(const Json& event) {
  bool is_last = form_ == Form::object || member(member(event, "promptFeedback"), "blockReason").is_string();
  for (const Json& candidate : member(event, "candidates")) {
    output_size_ += size_of_delta(member(member(candidate, "content"), "parts"));
    is_last = is_last || member(candidate, "finishReason").is_string();
  }
  answer_ended_ = answer_ended_ || is_last;
  has_total_ = (read_usage(member(event, "usageMetadata")) && answer_ended_) || has_total_;
}

bool Meter::read_event(const Json& event) {
  read_gemini_event(event);
  const Json& type = member(event, "type");
  const Json& choices = member(event, "choices");
  output_size_ += size_of_delta(member(event, "delta"));
  for (const Json& choice : choices) output_size_ += size_of_delta(member(choice, "delta"));
  finished_ = finished_ || type == "message_stop" || type == "response.completed" || type == "response.incomplete" ||
              type == "response.failed";

  // Anthropic's first event has the input, and its last the output. Figures are running totals in every format.
  for (const Json* holder : {&event, &member(event, "message"), &member(event, "response")}) {
    const bool has_figures = read_usage(member(*holder, "usage"));
    has_total_ = has_total_ || (has_figures && type != "message_start");
  }
  return !member(event, "usage").is_object() || !choices.empty() || event.contains("error");
}

Spending Meter::spending() const {
  if (has_total_) return {.tokens = added(tokens_, other_steps_)};
  const auto guess = [](std::size_t size) {
    return static_cast<std::int64_t>((size + bytes_per_token - 1) / bytes_per_token);
  };
  const Tokens estimate{tokens_.input > 0 ? tokens_.input : guess(request_size_),
                        std::max(tokens_.output, guess(output_size_))};
  return {.tokens = added(estimate, other_steps_), .estimated = true};
}

}  // namespace sandmoat::egress
