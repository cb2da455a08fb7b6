#pragma once

#include "host/input/field.hpp"
#include "host/rest/parts.hpp"
#include "host/rest/responses.hpp"
#include "host/rest/route.hpp"

namespace sandmoat::host {

using Access = RouteTraits::Access;
using ServedBy = RouteTraits::ServedBy;

/// One request that has found its route, as its handler sees it.
struct Call {
  static constexpr std::int64_t max_body_bytes = 8 * MiB;

  explicit Call(const ApiParts& all) : parts(all) {}

  const ApiParts& parts;
  Request request;
  Caller caller;
  std::string share;                          ///< The project whose share of the host it takes.
  std::map<std::string, std::string> params;  ///< The route's `{names}`, decoded.
  std::multimap<std::string, std::string> query;
  std::string body_text;  ///< The whole body, unless the route streams it.
  std::string new_run;    ///< The id for a run that this call makes, if its idempotency key has chosen one.
  std::optional<RunHandle> run_handle;
  mutable CallFacts facts;  ///< For the event, if it is refused. A handler that learns its project adds that.

  [[nodiscard]] const Control& control() const { return parts.control; }
  /// These two are what the route's `{run}` and `{project}` name.
  [[nodiscard]] const RunHandle& run() const;
  [[nodiscard]] ProjectHandle project() const { return control().project(caller, params.at("project")); }
  [[nodiscard]] Administration admin() const { return control().administration(caller); }
  /// The `project` of a body or a query, or else the caller's usual one.
  [[nodiscard]] std::string project_in(const Field& given) const;
  /// The `project` of a list's query. Empty for all that the caller sees.
  [[nodiscard]] std::string project_filter() const;

  [[nodiscard]] std::string header(const std::string& name) const;
  /// The JSON body, which may have no other keys than these.
  [[nodiscard]] Field body(const std::vector<std::string_view>& keys) const;

  // These read the query.
  /// For parameters that are read by the rules of a body.
  [[nodiscard]] Field query_fields() const;
  [[nodiscard]] std::optional<std::string> text(const std::string& name) const;
  /// Every value of a parameter that may be repeated.
  [[nodiscard]] std::vector<std::string> texts(const std::string& name) const;
  [[nodiscard]] std::int64_t number(const std::string& name, std::int64_t fallback, std::int64_t least = 0,
                                    std::int64_t most = INT64_MAX) const;
  [[nodiscard]] bool flag(const std::string& name, bool fallback) const;
  [[nodiscard]] std::optional<Time> time(const std::string& name) const;
  [[nodiscard]] PageRequest page(std::int64_t usual_limit = 100) const;

  /// A response whose body is read as `read_on_lane` says.
  [[nodiscard]] Response download(std::unique_ptr<Reader> bytes, const char* content_type) const;
};

}  // namespace sandmoat::host
