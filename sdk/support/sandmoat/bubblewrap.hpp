#pragma once

#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include <sandmoat/runtime.hpp>

/// Containers from bubblewrap, 0.8 or later.
namespace sandmoat::launch {

/// The options that run a command as `uid`, with no capability and no way to make a user namespace.
std::vector<std::string> bubblewrap_user_options(int uid);
/// The options that make a command PID 1 of its own namespaces, with no variables, under the seccomp filters that
/// these descriptors hold. They leave the user, the network and the files alone.
std::vector<std::string> bubblewrap_process_options(const std::string& hostname, const std::vector<int>& filters);

/// One container, with all those options and a network of its own. Its root starts empty, and is read-only.
///
/// On the machine its processes have the host's own uid. If that is root, they have the uid of `nobody` instead, which
/// needs the program setpriv. They are killed when this object is destroyed, or the host dies.
class Bubblewrap : public Interface {
 public:
  /// It has the guest program where `container` needs that.
  Bubblewrap(const Host& host, Container container, const std::string& hostname);
  ~Bubblewrap() override { stop(); }

  /// What keeps this machine from making such containers, if anything, and how to fix it.
  static Finding diagnose();

  /// Adds options of bubblewrap's own. Those for files apply in the order of the calls.
  void add(const std::vector<std::string>& options);
  /// Shows a file or folder read-only. It must be readable by all, but the folders above it need not be.
  void show(const std::string& source, const std::string& destination);
  void write(const std::string& destination, std::string_view text);
  /// Has the command inherit `fd`, and returns the number that it has there.
  int pass(Fd fd);

  void start(const std::vector<std::string>& command);
  /// After `start`. It becomes readable when the container has ended.
  [[nodiscard]] int pidfd() const { return process_.get(); }
  /// Kills the container and waits until it is gone. Returns the start of what it wrote to stdout and stderr.
  std::string stop();

 private:
  std::vector<std::string> options_;
  std::vector<std::string> sources_;
  std::vector<Fd> passed_;
  std::mutex mutex_;
  bool stopped_ = false;
  std::string said_;
  Fd output_;
  Fd info_;
  Fd process_;
  Fd init_;
  std::jthread parent_;
};

}  // namespace sandmoat::launch
