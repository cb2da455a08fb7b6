#include "kubeconfig.hpp"

#include <yaml-cpp/yaml.h>

#include <filesystem>

#include <sandmoat/base64.hpp>
#include <sandmoat/descriptors.hpp>

namespace sandmoat::k8s {
namespace {

constexpr std::size_t max_file = 4 * MiB;

std::string contents(const std::string& path) {
  const auto text = read_file(path, max_file);
  if (!text) throw Error(code::unavailable, "cannot read " + path + ": " + errno_text(errno));
  if (text->size() > max_file) throw Error(code::too_large, path + " is larger than 4MiB");
  return *text;
}

std::string text_in(const YAML::Node& table, const std::string& key) {
  const YAML::Node value = table[key];
  return value && !value.IsNull() ? value.as<std::string>() : "";
}

bool is_set(const YAML::Node& table, const std::string& key) {
  const YAML::Node value = table[key];
  return value && !value.IsNull() && !(value.IsScalar() && (value.Scalar().empty() || value.Scalar() == "false"));
}

class KubeconfigReader {
 public:
  explicit KubeconfigReader(const std::string& path) : path_(path), root_(YAML::Load(contents(path))) {}

  [[nodiscard]] Cluster read(std::string name) const {
    if (name.empty()) name = text_in(root_, "current-context");
    if (name.empty()) fail("has no current context; name one in `plugin.k8s-runtime.context`");
    const YAML::Node context = named("context", name);
    const YAML::Node cluster = named("cluster", text_in(context, "cluster"));
    const YAML::Node user = named("user", text_in(context, "user"));
    refuse(cluster, {"insecure-skip-tls-verify", "proxy-url"});
    refuse(user, {"auth-provider", "username", "as", "as-uid", "as-groups"});
    if (!text_in(cluster, "server").starts_with("https://")) fail("must name a `server` that starts with https://");
    return {.server = text_in(cluster, "server"),
            .server_name = text_in(cluster, "tls-server-name"),
            .authority = material(cluster, "certificate-authority"),
            .token = {text_in(user, "token"), file(user, "tokenFile")},
            .certificate = material(user, "client-certificate"),
            .key = material(user, "client-key"),
            .exec = is_set(user, "exec") ? exec_plugin(user["exec"]) : ExecPlugin(),
            .own_namespace = text_in(context, "namespace")};
  }

 private:
  [[noreturn]] void fail(const std::string& problem) const {
    throw Error(code::invalid, "the kubeconfig " + path_ + " " + problem);
  }

  [[nodiscard]] YAML::Node named(const std::string& kind, const std::string& name) const {
    for (const YAML::Node& item : root_[kind + "s"]) {
      if (text_in(item, "name") == name && item[kind]) return item[kind];
    }
    fail("has no " + kind + " '" + name + "'");
  }

  void refuse(const YAML::Node& table, std::initializer_list<const char*> keys) const {
    for (const char* key : keys) {
      if (is_set(table, key)) fail(std::string("has `") + key + "`, which sandmoat does not support");
    }
  }

  [[nodiscard]] std::string file(const YAML::Node& table, const std::string& key) const {
    const std::string given = text_in(table, key);
    return given.empty() ? "" : (std::filesystem::path(path_).parent_path() / given).string();
  }

  [[nodiscard]] Material material(const YAML::Node& table, const std::string& key) const {
    const std::string encoded = text_in(table, key + "-data");
    if (encoded.empty()) return {.file = file(table, key)};
    const std::string pem = from_base64(trim(encoded)).value_or("");
    if (pem.find("-----BEGIN") == std::string::npos) fail("has a `" + key + "-data` that is not PEM in Base64");
    return {.text = pem};
  }

  [[nodiscard]] ExecPlugin exec_plugin(const YAML::Node& table) const {
    const std::string command = text_in(table, "command");
    if (command.empty()) fail("has an `exec` with no `command`");
    if (text_in(table, "interactiveMode") == "Always") fail("has an `exec` that needs a terminal");
    ExecPlugin plugin{.argv = {command.find('/') == std::string::npos ? command : file(table, "command")},
                      .api_version = text_in(table, "apiVersion"),
                      .wants_cluster = is_set(table, "provideClusterInfo"),
                      .install_hint = text_in(table, "installHint")};
    for (const YAML::Node& word : table["args"]) plugin.argv.push_back(word.as<std::string>());
    for (const YAML::Node& variable : table["env"]) plugin.env[text_in(variable, "name")] = text_in(variable, "value");
    return plugin;
  }

  std::string path_;
  YAML::Node root_;
};

}  // namespace

std::string Material::read() const { return file.empty() ? text : contents(file); }

Cluster read_kubeconfig(const std::string& path, const std::string& context) {
  try {
    return KubeconfigReader(path).read(context);
  } catch (const YAML::Exception& error) {
    // Its own message may quote the file, which holds secrets.
    const std::string where = error.mark.is_null() ? "" : ", at line " + std::to_string(error.mark.line + 1);
    throw Error(code::invalid, path + " is not a kubeconfig" + where);
  }
}

Cluster in_cluster() {
  const char* host = std::getenv("KUBERNETES_SERVICE_HOST");
  const char* port = std::getenv("KUBERNETES_SERVICE_PORT");
  if (host == nullptr || port == nullptr) {
    throw Error(code::invalid, "this host is not in a Pod, so `plugin.k8s-runtime.kubeconfig` must name a file");
  }
  const std::string folder = "/var/run/secrets/kubernetes.io/serviceaccount/";
  const std::string address =
      std::string_view(host).find(':') == std::string::npos ? host : "[" + std::string(host) + "]";
  return {.server = "https://" + address + ":" + port,
          .authority = {.file = folder + "ca.crt"},
          .token = {.file = folder + "token"},
          .own_namespace = read_file(folder + "namespace", 63).value_or("")};
}

}  // namespace sandmoat::k8s
