// Files over a TLS stream, in bounded memory, verified at the receiving end.
#pragma once

#include "runtime/core/base/checksum.hpp"
#include "runtime/platform/network/protocol.hpp"
#include "runtime/platform/network/tls_stream.hpp"

namespace troupe {

protocol::file_entry hash_file(const path& file);

/// Throws what a refusal stands for.
void expect_consent(tls_stream& stream);
void send_refusal(tls_stream& stream, const std::exception& cause);

void send_file(tls_stream& stream, const readable_file& file);
void receive_file(tls_stream& stream, const protocol::file_entry& expected, writable_file& into);

/// A file that is written straight to the other end. Once `sync` returns, it is durable there.
class upload final : public writable_file {
public:
  explicit upload(std::unique_ptr<tls_stream> stream) : stream_{std::move(stream)} {}

  void append(std::string_view bytes) override;
  void sync() override;

private:
  std::unique_ptr<tls_stream> stream_;
  checksum sum_;
};

/// The other end of an `upload`. `on_whole` is called before the sender hears. On any failure, `file` is removed.
void receive_upload(tls_stream& stream, const path& file,
                    const std::function<void(const protocol::file_entry&)>& on_whole);

}  // namespace troupe
