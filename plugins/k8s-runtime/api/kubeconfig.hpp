#pragma once

#include <string>
#include <vector>

#include <sandmoat/types.hpp>

namespace sandmoat::k8s {

/// A program that prints credentials.
struct ExecPlugin {
  std::vector<std::string> argv;  ///< Empty for none.
  Environment env;
  std::string api_version;
  bool wants_cluster = false;
  std::string install_hint;
};

/// Given as it is, or as a file that is read anew now and then, since it may be rotated.
struct Material {
  std::string text;
  std::string file;
  [[nodiscard]] std::string read() const;
};

/// An API server, and where the credentials for it come from.
struct Cluster {
  std::string server;
  std::string server_name;  ///< In its certificate, if that is not the URL's host.
  Material authority;       ///< Empty for the system's CAs.
  Material token;
  Material certificate;
  Material key;
  ExecPlugin exec;
  std::string own_namespace;
};

/// An empty `context` is the file's current one. Throws for what it cannot honour.
Cluster read_kubeconfig(const std::string& path, const std::string& context);

/// The cluster that this Pod runs in.
Cluster in_cluster();

}  // namespace sandmoat::k8s
