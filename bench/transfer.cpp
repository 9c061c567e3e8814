// bench-transfer FOLDER: 384 MiB over loopback, as a bare TLS stream and as a checkpoint that goes up and comes down.
#include <fmt/format.h>

#include <future>

#include "bench/usage.hpp"
#include "runtime/platform/network/file_transfer.hpp"
#include "runtime/platform/network/tls_listener.hpp"

namespace troupe {
namespace {

constexpr std::size_t pieces = 384;

/// The time until both ends are done.
double timed(const run_credentials& keys, const std::function<void(tls_stream&)>& server,
             const std::function<void(std::unique_ptr<tls_stream>)>& client) {
  descriptor socket = listen_at({"127.0.0.1", 0});
  const endpoint address{"127.0.0.1", port_of(socket)};
  std::promise<void> served;
  const tls_listener listener{
      std::move(socket), {keys.coordinator, tls_context::role::coordinator}, [&](const auto& stream) {
        stream->set_timeout(std::nullopt);
        server(*stream);
        served.set_value();
      }};
  return bench::seconds_for([&] {
    std::unique_ptr<tls_stream> stream = tls_stream::connect({keys.nodes, tls_context::role::node}, address);
    stream->set_timeout(std::nullopt);
    client(std::move(stream));
    served.get_future().wait_for(std::chrono::minutes{1});
  });
}

/// In a virtual machine the first use of a page can cost ten times the copy into it, and a bare stream uses no new
/// page.
void touch_fresh_memory(const path& folder, const std::string& piece) {
  const auto file = real_file_system().open_for_writing(folder / "scratch", 0);
  for (std::size_t left = 2 * pieces; left > 0; --left) file->append(piece);
  real_file_system().remove(folder / "scratch");
}

void measure(const path& folder) {
  const run_credentials keys = run_credentials::load_or_make(folder);
  const std::string piece(1 << 20, 'x');
  const double before = bench::peak_megabytes();
  const double bare = timed(
      keys,
      [](tls_stream& stream) {
        std::string into(1 << 20, '\0');
        for (std::size_t left = pieces; left > 0; --left) stream.read(into);
      },
      [&](std::unique_ptr<tls_stream> stream) {
        for (std::size_t left = pieces; left > 0; --left) stream->write(piece);
      });
  protocol::file_entry uploaded;
  touch_fresh_memory(folder, piece);
  const double up = timed(
      keys,
      [&](tls_stream& stream) { receive_upload(stream, folder / "up", [&](const auto& entry) { uploaded = entry; }); },
      [&](std::unique_ptr<tls_stream> stream) {
        upload file{std::move(stream)};
        for (std::size_t left = pieces; left > 0; --left) file.append(piece);
        file.sync();
      });
  touch_fresh_memory(folder, piece);
  const double down = timed(
      keys,
      [&](tls_stream& stream) {
        stream.send(as_json(uploaded));
        send_file(stream, *real_file_system().open_for_reading(folder / "up"));
      },
      [&](std::unique_ptr<tls_stream> stream) {
        const auto entry = json_as<protocol::file_entry>(stream->receive());
        receive_file(*stream, entry, *real_file_system().open_for_writing(folder / "down", 0));
      });
  fmt::print(R"({{"bare": {}, "up": {}, "down": {}, "megabytes": {}}})", bare, up, down,
             bench::peak_megabytes() - before);
}

}  // namespace
}  // namespace troupe

int main(int count, char** arguments) {
  if (count != 2) return 2;
  troupe::measure(arguments[1]);
}
