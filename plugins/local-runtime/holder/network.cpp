#include "network.hpp"

#include <arpa/inet.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netlink.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <sandmoat/guest_network.hpp>

#include "../text.hpp"
#include "plan.hpp"

namespace sandmoat::local {
namespace {

constexpr std::string_view network_step = "cannot set up the sandbox's network";

// On the loopback device, the whole of the address's network becomes the sandbox's own.
void add_address(const Fd& socket, std::string_view label, std::uint32_t address, std::uint32_t mask) {
  ifreq request{};
  std::ranges::copy(label, std::begin(request.ifr_name));
  for (const auto& [operation, value] : {std::pair{SIOCSIFADDR, address}, {SIOCSIFNETMASK, mask}}) {
    const sockaddr_in own{.sin_family = AF_INET, .sin_addr = {.s_addr = htonl(value)}};
    std::memcpy(&request.ifr_addr, &own, sizeof own);
    checked(::ioctl(socket.get(), static_cast<unsigned long>(operation), &request), network_step);
  }
}

// The holder is a static program, and the libraries for nftables are under the GPL. So the few messages that it needs
// are put together here.
std::string bytes_of(const auto& value) { return {reinterpret_cast<const char*>(&value), sizeof value}; }

std::string attribute(unsigned type, const std::string& payload) {
  const nlattr head{static_cast<std::uint16_t>(sizeof(nlattr) + payload.size()), static_cast<std::uint16_t>(type)};
  return bytes_of(head) + payload + std::string(-payload.size() % NLA_ALIGNTO, '\0');
}
std::string text_attribute(unsigned type, const std::string& text) { return attribute(type, text + '\0'); }
std::string number_attribute(unsigned type, std::uint32_t value) { return attribute(type, bytes_of(htonl(value))); }
std::string nested(unsigned type, const std::string& attributes) { return attribute(type | NLA_F_NESTED, attributes); }

std::string netfilter_message(unsigned type, unsigned flags, const std::string& attributes) {
  const nlmsghdr head{static_cast<std::uint32_t>(sizeof(nlmsghdr) + sizeof(nfgenmsg) + attributes.size()),
                      static_cast<std::uint16_t>(type), static_cast<std::uint16_t>(NLM_F_REQUEST | flags)};
  return bytes_of(head) + bytes_of(nfgenmsg{NFPROTO_IPV4, NFNETLINK_V0, htons(NFNL_SUBSYS_NFTABLES)}) + attributes;
}

std::string creation(unsigned what, const std::string& attributes) {
  // Only the last asks for a receipt. A failure is always reported, so the first answer tells how all of them went.
  const unsigned flags = NLM_F_CREATE | (what == NFT_MSG_NEWRULE ? NLM_F_ACK : 0);
  return netfilter_message(NFNL_SUBSYS_NFTABLES << 8U | what, flags, attributes);
}

std::string expression(const std::string& name, const std::string& attributes) {
  return nested(NFTA_LIST_ELEM, text_attribute(NFTA_EXPR_NAME, name) + nested(NFTA_EXPR_DATA, attributes));
}

std::string load_register(unsigned target, const std::string& value) {
  return expression("immediate", number_attribute(NFTA_IMMEDIATE_DREG, target) +
                                     nested(NFTA_IMMEDIATE_DATA, attribute(NFTA_DATA_VALUE, value)));
}

// In the language of `nft`, before routing: ip daddr 28.0.0.0/8 tproxy to 127.0.0.1:15003
std::string redirection() {
  const std::string name = "sandmoat";
  constexpr std::uint32_t destination_offset = 16;  // In an IPv4 header.
  const std::string first_byte(1, static_cast<char>(redirected_network >> 24U));
  const std::string hook =
      number_attribute(NFTA_HOOK_HOOKNUM, NF_INET_PRE_ROUTING) + number_attribute(NFTA_HOOK_PRIORITY, 0);
  const std::string rule =
      expression("payload", number_attribute(NFTA_PAYLOAD_DREG, NFT_REG_1) +
                                number_attribute(NFTA_PAYLOAD_BASE, NFT_PAYLOAD_NETWORK_HEADER) +
                                number_attribute(NFTA_PAYLOAD_OFFSET, destination_offset) +
                                number_attribute(NFTA_PAYLOAD_LEN, 1)) +
      expression("cmp", number_attribute(NFTA_CMP_SREG, NFT_REG_1) + number_attribute(NFTA_CMP_OP, NFT_CMP_EQ) +
                            nested(NFTA_CMP_DATA, attribute(NFTA_DATA_VALUE, first_byte))) +
      load_register(NFT_REG_1, bytes_of(htonl(INADDR_LOOPBACK))) +
      load_register(NFT_REG_2, bytes_of(htons(redirect_port))) +
      expression("tproxy", number_attribute(NFTA_TPROXY_FAMILY, NFPROTO_IPV4) +
                               number_attribute(NFTA_TPROXY_REG_ADDR, NFT_REG_1) +
                               number_attribute(NFTA_TPROXY_REG_PORT, NFT_REG_2));
  return netfilter_message(NFNL_MSG_BATCH_BEGIN, 0, "") +
         creation(NFT_MSG_NEWTABLE, text_attribute(NFTA_TABLE_NAME, name)) +
         creation(NFT_MSG_NEWCHAIN, text_attribute(NFTA_CHAIN_TABLE, name) + text_attribute(NFTA_CHAIN_NAME, name) +
                                        nested(NFTA_CHAIN_HOOK, hook)) +
         creation(NFT_MSG_NEWRULE, text_attribute(NFTA_RULE_TABLE, name) + text_attribute(NFTA_RULE_CHAIN, name) +
                                       nested(NFTA_RULE_EXPRESSIONS, rule)) +
         netfilter_message(NFNL_MSG_BATCH_END, 0, "");
}

}  // namespace

void make_network(const std::string& address) {
  checked(::unshare(CLONE_NEWNET), network_step);
  const Fd socket(checked(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), network_step));
  ifreq request{};
  std::ranges::copy(std::string_view("lo"), std::begin(request.ifr_name));
  request.ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING;
  checked(::ioctl(socket.get(), SIOCSIFFLAGS, &request), network_step);
  add_address(socket, "lo:own", ntohl(::inet_addr(address.c_str())), 0xffff'ffff);
}

void configure_ports() {
  must_write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
  // By default the kernel reuses the port of a closed connection only for 127.0.0.0/8, and otherwise waits a minute.
  // Every connection here stays on the loopback device, also one to the address of an outside host.
  must_write("/proc/sys/net/ipv4/tcp_tw_reuse", "1");
}

bool redirect_outside_hosts(const Fd& listener) {
  const int on = 1;
  ::setsockopt(listener.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  const Fd netfilter(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_NETFILTER));
  struct {
    nlmsghdr head;
    nlmsgerr outcome;
  } answer{};
  if (::setsockopt(listener.get(), IPPROTO_IP, IP_TRANSPARENT, &on, sizeof on) < 0 ||
      write_all(netfilter.get(), redirection()) != 0 ||
      ::recv(netfilter.get(), &answer, sizeof answer, MSG_DONTWAIT) != sizeof answer || answer.outcome.error != 0) {
    return false;
  }
  add_address(listener, "lo:out", redirected_network | 1U, 0xff00'0000);
  return true;
}

}  // namespace sandmoat::local
