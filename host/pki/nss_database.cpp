// NSS keeps certificates in a SQLite table. Each row is a PKCS #11 object, and each column is `a` and the number of an
// attribute in hexadecimal. A trusted CA takes two objects: the certificate, and the statement that it is trusted.
#include <array>

#include <openssl/err.h>
#include <openssl/pem.h>
#include <sqlite3.h>

#include <sandmoat/text.hpp>

#include "host/pki/identity.hpp"
#include "host/pki/openssl_objects.hpp"

namespace sandmoat::host::identity {
namespace {

// In order: class, on the token, private, issuer and serial number; label, value, type and subject of a certificate;
// the certificate's SHA-1, and the trust in it for servers.
constexpr const char* nss_table =
    "CREATE TABLE nssPublic (id INTEGER PRIMARY KEY, a0, a1, a2, a81, a82, a3, a11, a80, a101, ace5363b4, ace536358);";
constexpr const char* class_certificate = "x'00000001'";
constexpr const char* class_trust = "x'ce534353'";
constexpr const char* type_x509 = "x'00000000'";
constexpr const char* trusted_to_sign = "x'ce534352'";

std::string blob_literal(std::string_view bytes) { return "x'" + to_hex(bytes) + "'"; }

template <class T>
std::string der_literal(const T* object, int (*encode)(const T*, unsigned char**)) {
  std::string der(static_cast<std::size_t>(std::max(encode(object, nullptr), 0)), '\0');
  auto* start = reinterpret_cast<unsigned char*>(der.data());
  encode(object, &start);
  return blob_literal(der);
}

std::string insert_authority(const X509* certificate) {
  std::array<unsigned char, SHA_DIGEST_LENGTH> digest{};
  ::X509_digest(certificate, ::EVP_sha1(), digest.data(), nullptr);
  const std::string sha1(digest.begin(), digest.end());
  const std::string issuer = der_literal(::X509_get_issuer_name(certificate), ::i2d_X509_NAME);
  const std::string serial = der_literal(::X509_get0_serialNumber(certificate), ::i2d_ASN1_INTEGER);
  const std::string subject = der_literal(::X509_get_subject_name(certificate), ::i2d_X509_NAME);
  const auto insert = [&](const char* kind, const std::string& columns, const std::vector<std::string>& values) {
    return "INSERT INTO nssPublic (a0, a1, a2, a81, a82, " + columns + ") VALUES (" +
           join({kind, "x'01'", "x'00'", issuer, serial, join(values, ", ")}, ", ") + ");";
  };
  return insert(class_certificate, "a3, a11, a80, a101",
                {blob_literal("sandmoat-" + to_hex(sha1)), der_literal(certificate, ::i2d_X509), type_x509, subject}) +
         insert(class_trust, "ace5363b4, ace536358", {blob_literal(sha1), trusted_to_sign});
}

}  // namespace

std::string nss_database(const std::string& authorities) {
  std::string statements = nss_table;
  const Memory pem = reading(authorities);
  while (const Certificate certificate{::PEM_read_bio_X509(pem.get(), nullptr, nullptr, nullptr)}) {
    statements += insert_authority(certificate.get());
  }
  ::ERR_clear_error();  // Reading ends with one.
  sqlite3* opened = nullptr;
  ::sqlite3_open(":memory:", &opened);
  const Owned<sqlite3, ::sqlite3_close> database(opened);
  sqlite3_int64 size = 0;
  const bool filled = ::sqlite3_exec(opened, statements.c_str(), nullptr, nullptr, nullptr) == SQLITE_OK;
  const Owned<unsigned char, ::sqlite3_free> bytes(filled ? ::sqlite3_serialize(opened, "main", &size, 0) : nullptr);
  if (!bytes) throw Error(code::internal, std::string("cannot list the CAs for Chromium: ") + ::sqlite3_errmsg(opened));
  return {bytes.get(), bytes.get() + size};
}

}  // namespace sandmoat::host::identity
