#include "messages/wire.hpp"

#include "messages/json.hpp"

namespace troupe {
namespace {

template <class Message>
constexpr wire_codec codec_for() {
  return {
      .encode =
          [](const void* value) {
            std::string bytes;
            json::to_cbor(as_json(*static_cast<const Message*>(value)), bytes);
            return bytes;
          },
      .decode =
          [](const std::string& bytes, void* value) {
            try {
              *static_cast<Message*>(value) = json_as<Message>(json::from_cbor(bytes));
              return true;
            } catch (const std::exception&) {
              return false;
            }
          },
      .describe =
          [](const void* value) {
            return std::string{type_name<Message>()} + to_text(as_json(*static_cast<const Message*>(value)));
          },
  };
}

template <class... Messages>
constexpr auto codecs_for(type_list<Messages...> /*list*/) {
  return std::array{codec_for<Messages>()...};
}

}  // namespace

const wire_codec& codec_at(std::size_t position) {
  static constexpr auto codecs = codecs_for(message_types{});
  return codecs.at(position);
}

}  // namespace troupe
