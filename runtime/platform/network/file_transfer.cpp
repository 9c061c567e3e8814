#include "runtime/platform/network/file_transfer.hpp"

#include "runtime/core/base/errors.hpp"

namespace troupe {

protocol::file_entry hash_file(const path& file) {
  const auto source = real_file_system().open_for_reading(file);
  checksum sum;
  in_chunks(source->size(), [&](std::int64_t offset, std::string& chunk) {
    source->read(offset, chunk);
    sum.add(chunk);
  });
  return {sum.wide_hex(), source->size()};
}

void expect_consent(tls_stream& stream) {
  const auto [refusal, kind] = json_as<protocol::verdict>(stream.receive());
  if (refusal.empty()) return;
  if (kind == failure_kind::bad_input) throw input_error{refusal};
  if (kind == failure_kind::storage) throw storage_error{refusal};
  throw link_error{refusal};
}

void send_refusal(tls_stream& stream, const std::exception& cause) {
  stream.send(as_json(protocol::verdict{cause.what(), kind_of(cause)}));
}

void send_file(tls_stream& stream, const readable_file& file) {
  in_chunks(file.size(), [&](std::int64_t offset, std::string& chunk) {
    file.read(offset, chunk);
    stream.write(chunk);
  });
}

void receive_file(tls_stream& stream, const protocol::file_entry& expected, writable_file& into) {
  checksum sum;
  in_chunks(expected.bytes, [&](std::int64_t /*offset*/, std::string& chunk) {
    stream.read(chunk);
    sum.add(chunk);
    into.append(chunk);
  });
  if (sum.wide_hex() != expected.hash) throw link_error{"a file arrived with other content than was published"};
}

void upload::append(std::string_view bytes) {
  if (bytes.empty()) return;
  stream_->send(as_json(protocol::piece{.bytes = std::ssize(bytes)}));
  for (; !bytes.empty(); bytes.remove_prefix(std::min<std::size_t>(bytes.size(), chunk_bytes))) {
    sum_.add(bytes.substr(0, chunk_bytes));
    stream_->write(bytes.substr(0, chunk_bytes));
  }
}

void upload::sync() {
  stream_->send(as_json(protocol::piece{.hash = sum_.wide_hex()}));
  expect_consent(*stream_);
}

void receive_upload(tls_stream& stream, const path& file,
                    const std::function<void(const protocol::file_entry&)>& on_whole) {
  // After the disk has refused, the rest is still read, so that the sender gets to hear why.
  std::optional<storage_error> refusal;
  const auto on_disk = [&](auto act) {
    try {
      if (!refusal) act();
    } catch (const storage_error& error) {
      refusal = error;
    }
  };
  try {
    std::unique_ptr<writable_file> out;
    on_disk([&] { out = real_file_system().open_for_writing(file, 0); });
    checksum sum;
    protocol::piece next;
    std::int64_t bytes = 0;
    while ((next = json_as<protocol::piece>(stream.receive())).bytes > 0) {
      bytes += next.bytes;
      in_chunks(next.bytes, [&](std::int64_t /*offset*/, std::string& chunk) {
        stream.read(chunk);
        sum.add(chunk);
        on_disk([&] { out->append(chunk); });
      });
    }
    if (next.hash != sum.wide_hex()) throw link_error{"an upload arrived with other content than was sent"};
    on_disk([&] { out->sync(); });
    if (refusal) throw storage_error{*refusal};
    on_whole({next.hash, bytes});
  } catch (const std::exception& error) {
    real_file_system().remove(file);
    send_refusal(stream, error);
    return;
  }
  stream.send(as_json(protocol::verdict{}));
}

}  // namespace troupe
