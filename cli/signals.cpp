#include "cli/signals.hpp"

#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include <array>
#include <csignal>

#include <sandmoat/error.hpp>

#include "cli/terminal.hpp"

namespace sandmoat::cli {
namespace {

std::atomic<bool> pressed_ctrl_c = false;

std::vector<int> ending_signals() {
  std::vector<int> numbers{SIGINT, SIGTERM, SIGQUIT, SIGWINCH};
  struct sigaction inherited{};
  ::sigaction(SIGHUP, nullptr, &inherited);
  if (inherited.sa_handler != SIG_IGN) numbers.push_back(SIGHUP);  // Under nohup it stays ignored.
  return numbers;
}

}  // namespace

Signals::Signals(const std::vector<int>& numbers, Handler handler) : handler_(std::move(handler)) {
  sigset_t set{};
  ::sigemptyset(&set);
  for (const int number : numbers) ::sigaddset(&set, number);
  ::pthread_sigmask(SIG_BLOCK, &set, nullptr);
  signals_.reset(checked(::signalfd(-1, &set, SFD_CLOEXEC), "signalfd"));
  thread_ = std::jthread([this](const std::stop_token& stop) {
    const Fd wake(::eventfd(0, EFD_CLOEXEC));
    const std::stop_callback on_stop(stop, [&] { ::eventfd_write(wake.get(), 1); });
    std::array<pollfd, 2> events{pollfd{.fd = signals_.get(), .events = POLLIN},
                                 pollfd{.fd = wake.get(), .events = POLLIN}};
    while (!stop.stop_requested()) {
      signalfd_siginfo info{};
      if (::poll(events.data(), events.size(), -1) <= 0 || events[0].revents == 0) continue;
      if (::read(signals_.get(), &info, sizeof info) != sizeof info) continue;
      if (info.ssi_signo == SIGINT && info.ssi_code == SI_KERNEL) pressed_ctrl_c = true;
      // A question holds the command's output back, and so could keep the signal from ending this program.
      if (info.ssi_signo != SIGWINCH) dismiss_question();
      const std::scoped_lock lock(mutex_);
      handler_(static_cast<int>(info.ssi_signo));
    }
  });
}

Signals::Handler Signals::handler() {
  const std::scoped_lock lock(mutex_);
  return handler_;
}

Signals::Handler Signals::exchange(Handler handler) {
  const std::scoped_lock lock(mutex_);
  return std::exchange(handler_, std::move(handler));
}

void pass_on_ctrl_c(int status) {
  if (!pressed_ctrl_c || status != 128 + SIGINT) return;
  sigset_t none{};
  ::sigemptyset(&none);
  ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
  static_cast<void>(std::raise(SIGINT));
}

Interruption::Interruption()
    : signals_(ending_signals(), [this](int number) {
        if (number == SIGWINCH) return;
        // A second signal exits at once, in case cleaning up is stuck. A local sandbox still dies with this process.
        if (number_.exchange(number) != 0) ::_exit(128 + number);
        stop_.request_stop();
      }) {}

int run_interruptible(const Interruption& interruption, const std::function<void()>& work) {
  try {
    work();
  } catch (const Error&) {
    if (!interruption.status()) throw;
  }
  return interruption.status().value_or(0);
}

ExitGuard::ExitGuard(Interruption& interruption, std::function<void()> close)
    : interruption_(interruption), close_(std::move(close)) {
  next_ = interruption_.signals().handler();
  interruption_.signals().exchange([this](int number) {
    if (number != SIGWINCH && interruption_.status()) std::call_once(closed_, close_);
    next_(number);
  });
}

ExitGuard::~ExitGuard() {
  std::call_once(closed_, close_);
  interruption_.signals().exchange(next_);
}

}  // namespace sandmoat::cli
