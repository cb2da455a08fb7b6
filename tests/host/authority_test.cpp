#include <openssl/pem.h>
#include <openssl/x509.h>

#include "host/pki/identity.hpp"
#include "tests/support/helpers.hpp"

namespace sandmoat::host::identity {
namespace {

using namespace std::chrono_literals;
using std::chrono::days;
using testing::HasSubstr;

class Authorities : public testing::Test, public Clock {
 protected:
  [[nodiscard]] Time now() const override { return time; }

  // Whether OpenSSL, at the test's time, takes `certificate` for that of broker.test.
  [[nodiscard]] bool verifies(const std::string& certificate, const std::string& authority) const {
    const auto parse = [](const std::string& pem) {
      const std::unique_ptr<BIO, int (*)(BIO*)> in(::BIO_new_mem_buf(pem.c_str(), -1), ::BIO_free);
      return std::shared_ptr<X509>(::PEM_read_bio_X509(in.get(), nullptr, nullptr, nullptr), ::X509_free);
    };
    const auto leaf = parse(certificate);
    const std::shared_ptr<X509_STORE> trusted(::X509_STORE_new(), ::X509_STORE_free);
    const std::shared_ptr<X509_STORE_CTX> check(::X509_STORE_CTX_new(), ::X509_STORE_CTX_free);
    ::X509_STORE_add_cert(trusted.get(), parse(authority).get());
    ::X509_STORE_CTX_init(check.get(), trusted.get(), leaf.get(), nullptr);
    ::X509_STORE_CTX_set_time(check.get(), 0, std::chrono::system_clock::to_time_t(time));
    ::X509_VERIFY_PARAM_set1_host(::X509_STORE_CTX_get0_param(check.get()), "broker.test", 0);
    return ::X509_verify_cert(check.get()) == 1;
  }

  std::unique_ptr<Authority> own(const std::string& name = "control.pem") {
    return open_authority(std::nullopt, folder / name, *this);
  }

  Time time{days(20'000)};
  test::TemporaryFolder folder;
};

TEST_F(Authorities, TheHostKeepsItsOwnAndEachIsItsOwn) {
  const std::string certificate = own()->server("broker.test").certificate;
  EXPECT_TRUE(verifies(certificate, own()->certificate()));
  EXPECT_FALSE(verifies(certificate, own("other.pem")->certificate()));
  EXPECT_THAT(own()->certificate(), Not(HasSubstr("PRIVATE")));
}

TEST_F(Authorities, AServersCertificateIsRenewedBeforeItExpires) {
  const auto authority = own();
  const KeyPair first = authority->server("broker.test");
  time += 15h;
  EXPECT_EQ(authority->server("broker.test"), first);
  time += 1h;
  const KeyPair second = authority->server("broker.test");
  time += 9h;
  EXPECT_FALSE(verifies(first.certificate, authority->certificate()));
  EXPECT_TRUE(verifies(second.certificate, authority->certificate()));
}

TEST_F(Authorities, ItsOwnIsRenewedAndSandboxesWithTheOldOneCarryOn) {
  const auto authority = own();
  const std::string old = authority->certificate();
  time += days(2500);
  const std::string renewed = authority->certificate();
  EXPECT_TRUE(verifies(authority->server("broker.test").certificate, old));
  time += days(1500);
  EXPECT_FALSE(verifies(authority->server("broker.test").certificate, old));
  EXPECT_TRUE(verifies(own()->server("broker.test").certificate, renewed));
}

TEST_F(Authorities, AConfiguredOneIsCheckedAndNeverWritten) {
  const KeyPair leaf = own()->server("broker.test");
  const KeyPair pair{own()->certificate(), folder.read("control.pem")};
  const auto failure = [&](const KeyPair& given) {
    return test::failure_of([&] { open_authority(given, folder / "given.pem", *this); });
  };
  EXPECT_EQ(failure(pair), "no error");
  EXPECT_EQ(folder.read("given.pem"), "<missing>");
  EXPECT_THAT(failure({pair.certificate, leaf.key}), HasSubstr("not its certificate's"));
  EXPECT_THAT(failure(leaf), HasSubstr("not a CA's"));
  EXPECT_THAT(failure({"nonsense", pair.key}), HasSubstr("as PEM"));
  time += days(3651);
  EXPECT_THAT(failure(pair), HasSubstr("has expired"));
}

}  // namespace
}  // namespace sandmoat::host::identity
