#include "runtime/report/tensorboard_file.hpp"

#include <boost/crc.hpp>
#include <fmt/format.h>

#include <bit>
#include <fstream>

#include "runtime/base/errors.hpp"
#include "runtime/base/text.hpp"

namespace troupe {
namespace {

constexpr std::string_view file_prefix = "events.out.tfevents.";
constexpr std::size_t step_offset = 10;  // In our events: after the time's tag and bytes, and the step's tag.

template <class Number>
std::string raw(Number number) {
  const auto bytes = std::bit_cast<std::array<char, sizeof number>>(number);
  return {bytes.data(), bytes.size()};
}

std::string varint(std::uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7U) bytes += static_cast<char>(number | 0x80U);
  return bytes + static_cast<char>(number);
}

std::string number_field(unsigned field, std::uint64_t value) { return varint(field << 3U) + varint(value); }
std::string bytes_field(unsigned field, const std::string& value) {
  return varint((field << 3U) | 2U) + varint(value.size()) + value;
}

/// Event: wall_time = 1, step = 2, file_version = 3, summary = 5, session_log = 7.
std::string event_with(double time, step_number step, const std::string& field) {
  return "\x09" + raw(time) + number_field(2, static_cast<std::uint64_t>(step)) + field;
}

step_number step_of(std::string_view event) {
  std::uint64_t step = 0;
  for (std::size_t at = step_offset; at < std::min(event.size(), step_offset + 9); ++at) {
    const auto byte = static_cast<unsigned char>(event[at]);
    step |= std::uint64_t{byte & 0x7fU} << (7 * (at - step_offset));
    if (byte < 0x80) break;
  }
  return static_cast<step_number>(step);
}

std::string masked_crc(const std::string& bytes) {
  boost::crc_optimal<32, 0x1edc6f41, 0xffffffff, 0xffffffff, true, true> crc32c;
  crc32c.process_bytes(bytes.data(), bytes.size());
  return raw(std::rotr(static_cast<std::uint32_t>(crc32c.checksum()), 15) + 0xa282ead8U);
}

std::string record_of(const std::string& event) {
  const std::string length = raw(std::uint64_t{event.size()});
  return length + masked_crc(length) + event + masked_crc(event);
}

/// Emptied rather than removed: a TensorBoard that is reading a file never gets past its disappearance.
void retire(const path& file) { std::filesystem::resize_file(file, 0); }

std::optional<std::string> read_event(std::istream& in) {
  std::array<char, 8> length{};
  if (!in.read(length.data(), length.size()).ignore(4) || std::bit_cast<std::uint64_t>(length) > (16U << 20U))
    return {};
  std::string event(std::bit_cast<std::uint64_t>(length), '\0');
  return in.read(event.data(), std::ssize(event)).ignore(4) ? std::optional{event} : std::nullopt;
}

}  // namespace

tensorboard_file::tensorboard_file(path folder, double time) : folder_{std::move(folder)} {
  std::filesystem::create_directories(folder_);
  for (const std::string& name : real_file_system().list(folder_)) {
    if (!name.starts_with(file_prefix)) continue;
    last_begun_ = std::max<std::int64_t>(last_begun_, std::strtoll(name.c_str() + file_prefix.size(), nullptr, 10));
    if (std::filesystem::is_empty(folder_ / name)) {
      real_file_system().remove(folder_ / name);
    } else {
      retire(folder_ / name);
    }
  }
  begin(time);
}

void tensorboard_file::begin(double time) {
  // TensorBoard goes on to a file only if its name sorts after the last.
  last_begun_ = std::max(last_begun_ + 1, static_cast<std::int64_t>(time));
  file_ = folder_ / fmt::format("{}{:010}.troupe", file_prefix, last_begun_);
  last_step_ = 0;
  append(event_with(time, 0, bytes_field(3, "brain.Event:2")), 0);
  append(event_with(time, 0, bytes_field(7, number_field(1, 1))), 0);  // SessionLog: status = START.
}

void tensorboard_file::append(const std::string& event, step_number step) {
  // Opened each time, since a sweep may have more of these than a process may have descriptors.
  if (!(std::ofstream{file_, std::ios::app | std::ios::binary} << record_of(event) << std::flush))
    throw storage_error{"cannot write " + file_.string()};
  last_step_ = step;
}

// Summary: value = 1. Value: tag = 1, simple_value = 2, tensor = 8, metadata = 9.
void tensorboard_file::add_scalars(double time, step_number step, const metric_map& values) {
  std::string summary;
  for (const auto& [tag, value] : values)
    summary += bytes_field(1, bytes_field(1, tag) + "\x15" + raw(static_cast<float>(value)));
  append(event_with(time, step, bytes_field(5, summary)), step);
}

void tensorboard_file::add_text(double time, step_number step, const std::string& tag, std::string_view text) {
  constexpr unsigned string_type = 7;
  const std::string as_code = "    " + joined(split(printable(text), '\n'), "\n    ");
  // TensorProto: dtype = 1, tensor_shape = 2, string_val = 8. The metadata names the plugin that shows it.
  const std::string tensor = number_field(1, string_type) + bytes_field(2, "") + bytes_field(8, as_code);
  const std::string value =
      bytes_field(1, tag) + bytes_field(8, tensor) + bytes_field(9, bytes_field(1, bytes_field(1, "text")));
  append(event_with(time, step, bytes_field(5, bytes_field(1, value))), step);
}

void tensorboard_file::rewind(double time, step_number step) {
  if (last_step_ <= step) return;
  const path old = file_;
  std::ifstream in{old, std::ios::binary};
  read_event(in);
  read_event(in);
  begin(time);
  std::ofstream out{file_, std::ios::app | std::ios::binary};
  for (auto event = read_event(in); event && step_of(*event) <= step; event = read_event(in)) out << record_of(*event);
  last_step_ = step;
  retire(old);
}

}  // namespace troupe
