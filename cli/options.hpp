#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/flags.hpp"
#include "host/config/config.hpp"

/// The groups of flags that several commands take. A flag of one command alone is in that command's file.
namespace sandmoat::cli {

/// `--config`.
void declare_config_file(Flags& flags, host::Overrides& overrides);
/// `--config` and `--state-dir`.
void declare_config(Flags& flags, host::Overrides& overrides);
/// `--accept` and the flags for the log, for a command that may start a host.
void declare_host(Flags& flags, host::Overrides& overrides);
void declare_image(Flags& flags, host::Overrides& overrides);
void declare_json(Flags& flags, bool& json);
void declare_run_id(Flags& flags, std::string& run);

/// How a command finds a server, or configures a host of its own.
struct ConnectionOptions {
  host::Overrides overrides;
  std::string server;

  void declare(Flags& flags);
};

/// Which local files are copied.
struct SelectionOptions {
  std::vector<std::string> exclude;
  std::vector<std::string> include;

  void declare(Flags& flags);
};

/// What is copied into a new run.
struct InputOptions {
  std::vector<std::string> paths;
  SelectionOptions selection;

  void declare(Flags& flags);
};

/// Where the results of a run are saved.
struct ResultOptions {
  std::optional<std::string> out;
  std::optional<std::string> bundle;
  std::optional<std::string> patch;
  std::optional<std::string> changes;

  void declare_out(Flags& flags);
  void declare_bundle(Flags& flags);
  /// Declares all four.
  void declare(Flags& flags);
};

/// The settings of a run that can be changed while it lives.
struct ChangeableSettings {
  std::optional<std::string> cpu;
  std::optional<std::string> memory;
  std::optional<std::string> deadline;
  std::vector<std::string> allow;
  std::vector<std::string> tokens;

  void declare(Flags& flags);
};

/// The limits, grants and labels of a new run.
struct RunSettings {
  std::vector<std::string> env;
  ChangeableSettings changeable;
  bool ask_hosts = false;
  std::vector<std::string> credentials;
  std::optional<std::string> model;
  std::optional<std::string> max_tokens;
  std::optional<std::string> drive;
  std::vector<std::string> connectors;
  bool search = false;
  std::vector<std::string> services;
  std::vector<std::string> tools;
  std::optional<std::string> disk;
  std::optional<std::string> pids;
  std::optional<std::string> template_name;
  std::optional<std::string> harness;
  std::optional<std::string> project;
  std::optional<std::string> task;
  std::optional<std::string> agent;
  std::vector<std::string> labels;
  std::optional<std::string> from;
  std::optional<std::string> save;

  void declare(Flags& flags);
};

/// The options of `run`, `agent` and `mcp`, which make a run, work in it and end it.
struct OwnedRunOptions {
  InputOptions inputs;
  RunSettings settings;
  ResultOptions results;
  ConnectionOptions connection;

  /// Declares the flags that say what the run starts with: its inputs, its settings, its image and its mounts.
  void declare_start(Flags& flags);
  /// Declares the flags that choose a server, or configure an embedded host.
  void declare_connection(Flags& flags);
  /// `connection`, narrowed so that an embedded host loads only the plugins that this run can need.
  [[nodiscard]] ConnectionOptions connection_for(host::Purpose purpose) const;
};

/// How a process in a run is started.
struct ProcessOptions {
  std::vector<std::string> env;
  std::optional<std::string> cwd;

  void declare(Flags& flags);
};

/// How a process in a run is joined to this program's streams.
struct StreamOptions {
  bool tty = false;
  bool no_stdin = false;

  void declare(Flags& flags);
};

}  // namespace sandmoat::cli
