#pragma once

#include "runtime/platform/network/file_transfer.hpp"

namespace troupe {

/// A node's way to the coordinator.
class coordinator_link {
public:
  /// Throws `input_error`.
  explicit coordinator_link(const path& join_file) : coordinator_link{credentials::load(join_file), join_file} {}

  const endpoint& address() const { return address_; }

  /// Throws `input_error` for a refusal that will stand, and `link_error` for one that may pass.
  std::unique_ptr<tls_stream> open(const protocol::greeting& greeting) const {
    std::unique_ptr<tls_stream> stream = tls_stream::connect(context_, address_);
    stream->send(as_json(greeting));
    // What a worker asks for may take long, and needs no deadline: a node that loses the coordinator ends its workers.
    if (greeting.wants >= protocol::purpose::manifest) stream->set_timeout(std::nullopt);
    expect_consent(*stream);
    return stream;
  }

private:
  coordinator_link(const credentials& own, const path& file)
      : address_{endpoint::parse(own.address, file.string() + ": address")}, context_{own, tls_context::role::node} {}

  endpoint address_;
  tls_context context_;
};

}  // namespace troupe
