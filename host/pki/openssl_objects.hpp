#pragma once

#include <memory>
#include <string>

#include <openssl/x509.h>

namespace sandmoat::host::identity {

template <auto release>
struct Releaser {
  void operator()(auto* object) const { release(object); }
};
template <class T, auto release>
using Owned = std::unique_ptr<T, Releaser<release>>;

using Certificate = Owned<X509, ::X509_free>;
using Key = Owned<EVP_PKEY, ::EVP_PKEY_free>;
using Memory = Owned<BIO, ::BIO_free>;

/// `text` must outlive the result.
inline Memory reading(const std::string& text) {
  return Memory(::BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

}  // namespace sandmoat::host::identity
