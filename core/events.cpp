// The names in this file are part of the store's format and of the API: add to them, and never rename one.
#include "core/events.hpp"

#include <sandmoat/time.hpp>

#include "core/document.hpp"

namespace sandmoat::core {

template <>
struct document::Names<State> {
  static constexpr auto all = state_names;
};

template <>
struct document::Members<StateEntered> {
  static void of(const auto& event, const auto& member) {
    member("state", event.state);
    if (!event.end_reason.empty()) member("end_reason", event.end_reason);
  }
};

template <>
struct document::Members<RunUpdated> {
  static void of(const auto& event, const auto& member) {
    const Limits& changed = event.change.limits;
    Json limits = Json::object();
    if (changed.cpu_millis) limits["cpu"] = thousandths(*changed.cpu_millis);
    if (changed.memory) limits["memory"] = *changed.memory;
    if (changed.deadline) limits["deadline"] = thousandths(changed.deadline->count());
    member("limits", limits);
    if (event.change.allow) member("allow", rules_as<Json>(*event.change.allow));
    if (const auto& credentials = event.change.credentials) {
      std::vector<std::string> names = credentials->named;
      for (const Credential& given : credentials->given) names.push_back(given.name);
      member("credentials", names);
    }
    if (event.change.declined) member("declined", event.change.declined->text());
  }
};

template <>
struct document::Names<ClaimCheck> {
  static constexpr std::array<std::string_view, 4> all{"alive", "limits", "harness", "identity"};
};

template <>
struct document::Members<SaveFailed> {
  static void of(const auto& event, const auto& member) {
    member("name", event.name);
    member("error", event.error);
  }
};

template <>
struct document::Members<ClaimRejected> {
  static void of(const auto& event, const auto& member) {
    member("sandbox", event.sandbox);
    member("check", event.check);
    member("detail", event.detail);
  }
};

template <>
struct document::Members<PoolStateEntered> {
  static void of(const auto& event, const auto& member) {
    member("sandbox", event.sandbox);
    member("template", event.template_name);
    member("state", event.state);
    if (!event.reason.empty()) member("reason", event.reason);
  }
};

template <class T, class... Options>
concept OneOf = (std::same_as<T, Options> || ...);

template <OneOf<ProjectCreated, ProjectUpdated> T>
struct document::Members<T> {
  static void of(const auto& event, const auto& member) {
    const Json shown = event.present(event.project);
    for (const auto& item : shown.items()) member(item.key().c_str(), item.value());
  }
};

template <OneOf<ProjectDeleted, KeyRevoked> T>
struct document::Members<T> {
  static void of(const auto& event, const auto& member) { member("id", event.id); }
};

template <>
struct document::Members<KeyCreated> {
  static void of(const auto& event, const auto& member) {
    member("id", event.id);
    member("name", event.name);
    member("role", event.role);
  }
};

template <OneOf<EgressAllowed, EgressDenied, EgressAsked> T>
struct document::Members<T> {
  static void of(const auto& event, const auto& member) {
    const auto unless_empty = [&](const char* name, const auto& value) {
      if (!value.empty()) member(name, value);
    };
    const Decision& decision = event.decision;
    unless_empty("host", decision.to.host);
    if (decision.to.port != 0) member("port", decision.to.port);
    unless_empty("method", decision.method);
    unless_empty("path", decision.path);
    unless_empty("credentials", decision.credentials);
    unless_empty("model", decision.model);
    unless_empty("service", decision.service);
    unless_empty("action", decision.action);
    unless_empty("reason", decision.reason);
    unless_empty("detail", decision.detail);
    member("count", decision.count);
  }
};

template <>
struct document::Members<TokensSpent> {
  static void of(const auto& event, const auto& member) {
    member("model", event.spending.model);
    member("input_tokens", event.spending.tokens.input);
    member("output_tokens", event.spending.tokens.output);
    member("estimated", event.spending.estimated);
  }
};

template <>
struct document::Members<DrainStarted> {
  static void of(const auto& event, const auto& member) {
    member("server", event.server);
    member("timeout", thousandths(event.timeout.count()));
  }
};

template <>
struct document::Members<DrainCancelled> {
  static void of(const auto& event, const auto& member) { member("server", event.server); }
};

template <>
struct document::Members<RunTakenOver> {
  static void of(const auto& /*event*/, const auto& /*member*/) {}
};

Note note_of(const CoreEvent& event, std::string actor) {
  const auto encode = [&]<class T>(const T& typed) {
    Note note(std::string(T::type), document::write(typed), std::move(actor));
    if constexpr (OneOf<T, EgressAllowed, EgressDenied, EgressAsked>) note.event.host = typed.decision.to.host;
    if constexpr (OneOf<T, EgressAllowed>) note.event.cleanup = typed.decision.action.starts_with("delete /");
    if constexpr (OneOf<T, SaveFailed>) note.event.cleanup = true;
    note.event.changes_run = OneOf<T, RunUpdated>;
    return note;
  };
  return std::visit(encode, event);
}

Note state_note(const Run& run, std::string actor) {
  const std::string end_reason = run.ending && has_ended(run.state) ? run.ending->reason : "";
  return note_of(StateEntered{run.state, end_reason}, std::move(actor));
}

HostPort destination_of(const Event& event) {
  HostPort to;
  document::read(Json::parse(event.data), to);
  return to;
}

Json envelope_of(const Event& event) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  return {{"seq", event.seq},          {"time", format_time(event.time)},
          {"type", event.type},        {"project", or_null(event.project)},
          {"run", or_null(event.run)}, {"turn", or_null(event.turn)},
          {"actor", event.actor},      {"origin", event.origin}};
}

// The stored `data` is JSON already, so it is put in as it is.
std::string event_as_json(const Event& event) {
  std::string text = to_text(envelope_of(event));
  text.pop_back();
  return text.append(R"(,"data":)").append(event.data).append("}");
}

}  // namespace sandmoat::core
