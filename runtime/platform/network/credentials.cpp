#include "runtime/platform/network/credentials.hpp"

#include <fcntl.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>

#include "runtime/core/base/anchor.hpp"
#include "runtime/core/base/descriptor.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/config/document.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

// The default path of OpenSSL's config is compiled in, and in a wheel it is one of the machine that built it.
[[gnu::constructor]] void ignore_default_openssl_config() {
  if (std::getenv("OPENSSL_CONF") == nullptr) OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, nullptr);
}

using key_pointer = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;
using certificate_pointer = std::unique_ptr<X509, decltype(&X509_free)>;

void require(bool worked) {
  if (!worked) throw std::runtime_error{"OpenSSL could not make the run's certificates"};
}

struct party {
  key_pointer key{EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"), EVP_PKEY_free};
  certificate_pointer certificate{X509_new(), X509_free};
};

/// With no `issuer`, it signs itself.
party make_party(const std::string& name, const party* issuer,
                 const std::vector<std::pair<int, const char*>>& extensions) {
  constexpr long year_secs = 365L * 24 * 3600;
  party made;
  X509* certificate = made.certificate.get();
  require(made.key && certificate != nullptr);
  const party& signer = issuer != nullptr ? *issuer : made;
  X509_set_version(certificate, X509_VERSION_3);
  ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), std::stoull(random_token().substr(0, 15), nullptr, 16));
  // Generous on both sides: a node's clock may be wrong, and a run may be continued years later.
  X509_gmtime_adj(X509_getm_notBefore(certificate), -year_secs);
  X509_gmtime_adj(X509_getm_notAfter(certificate), 20 * year_secs);
  const std::unique_ptr<X509_NAME, decltype(&X509_NAME_free)> subject{X509_NAME_new(), X509_NAME_free};
  require(subject != nullptr);
  X509_NAME_add_entry_by_txt(subject.get(), "CN", MBSTRING_ASC, reinterpret_cast<const unsigned char*>(name.c_str()),
                             -1, -1, 0);
  X509_set_subject_name(certificate, subject.get());
  X509_set_issuer_name(certificate, X509_get_subject_name(signer.certificate.get()));
  X509_set_pubkey(certificate, made.key.get());
  for (const auto& [kind, value] : extensions) {
    const std::unique_ptr<X509_EXTENSION, decltype(&X509_EXTENSION_free)> extension{
        X509V3_EXT_conf_nid(nullptr, nullptr, kind, value), X509_EXTENSION_free};
    require(extension && X509_add_ext(certificate, extension.get(), -1) == 1);
  }
  require(X509_sign(certificate, signer.key.get(), nullptr) > 0);
  return made;
}

template <class Write>
std::string pem(Write write) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> memory{BIO_new(BIO_s_mem()), BIO_free};
  require(memory && write(memory.get()) == 1);
  char* text = nullptr;
  const long length = BIO_get_mem_data(memory.get(), &text);
  return {text, static_cast<std::size_t>(length)};
}

credentials issue(const party& authority, const std::string& name, const char* usage) {
  const party made =
      make_party(name, &authority, {{NID_basic_constraints, "critical,CA:FALSE"}, {NID_ext_key_usage, usage}});
  return {.authority = pem([&](BIO* out) { return PEM_write_bio_X509(out, authority.certificate.get()); }),
          .certificate = pem([&](BIO* out) { return PEM_write_bio_X509(out, made.certificate.get()); }),
          .key = pem([&](BIO* out) {
            return PEM_write_bio_PrivateKey(out, made.key.get(), nullptr, nullptr, 0, nullptr, nullptr);
          })};
}

}  // namespace

credentials credentials::load(const path& file) {
  const std::string fix = "copy join.toml again from the run directory";
  if (!real_file_system().exists(file)) throw input_error{file.string(), "there is no such file", fix};
  credentials loaded;
  try {
    loaded = json_as<credentials>(config_document::load(file).tree());
  } catch (const json::exception&) {
    loaded = {};
  }
  if (loaded.format > join_format)
    throw input_error{file.string(), "a later troupe wrote this", "upgrade troupe on this machine"};
  if (loaded.address.empty() || loaded.authority.empty() || loaded.certificate.empty() || loaded.key.empty())
    throw input_error{file.string(), "this is not a join file", fix};
  return loaded;
}

void credentials::save(const path& file) const {
  // Made private before anything is written to it.
  real_file_system().remove(partial_name(file));
  if (!descriptor{
          ::open(anchored_to_change(partial_name(file)).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)})
    throw storage_error{fmt::format("cannot write {}: {}", file.string(), error_text())};
  write_atomically(real_file_system(), file,
                   "# Whoever has this file is trusted by the run. Keep it private.\n" + to_toml(as_json(*this)));
}

run_credentials run_credentials::load_or_make(const path& run_directory) {
  const path own = run_directory / layout::coordinator_key;
  const path shared = run_directory / layout::join_file;
  if (real_file_system().exists(own) && real_file_system().exists(shared))
    return {credentials::load(own), credentials::load(shared)};
  const party authority =
      make_party("troupe run " + random_token(), nullptr,
                 {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"}, {NID_key_usage, "critical,keyCertSign"}});
  return {issue(authority, "coordinator", "critical,serverAuth"), issue(authority, "node", "critical,clientAuth")};
}

std::string random_token() {
  std::array<std::uint64_t, 2> bits{};
  require(RAND_bytes(reinterpret_cast<unsigned char*>(bits.data()), sizeof bits) == 1);
  return fmt::format("{:016x}{:016x}", bits[0], bits[1]);
}

}  // namespace troupe
