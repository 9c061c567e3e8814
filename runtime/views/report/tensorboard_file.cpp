#include "runtime/views/report/tensorboard_file.hpp"

#include <boost/crc.hpp>
#include <fmt/format.h>

#include <bit>
#include <fstream>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

constexpr std::string_view file_prefix = "events.out.tfevents.";
constexpr std::size_t step_offset = 10;    // In our events: after the time's tag and bytes, and the step's tag.
constexpr std::size_t framing_bytes = 16;  // A record's length and two checksums.
constexpr std::size_t most_unwritten = 32 << 10;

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

std::optional<std::string> read_event(std::istream& in) {
  std::array<char, 8> length{};
  if (!in.read(length.data(), length.size()).ignore(4) || std::bit_cast<std::uint64_t>(length) > (16U << 20U))
    return {};
  std::string event(std::bit_cast<std::uint64_t>(length), '\0');
  return in.read(event.data(), std::ssize(event)).ignore(4) ? std::optional{event} : std::nullopt;
}

bool same_bytes(const path& one, const path& other) {
  using bytes = std::istreambuf_iterator<char>;
  std::ifstream first{one, std::ios::binary};
  std::ifstream second{other, std::ios::binary};
  return std::equal(bytes{first}, bytes{}, bytes{second}, bytes{});
}

}  // namespace

tensorboard_file::tensorboard_file(const path& folder, double time)
    : draft_{partial_name(folder / "draft")}, file_{draft_}, begun_at_{time} {
  std::filesystem::create_directories(folder);
  real_file_system().remove(draft_);
  append(event_with(time, 0, bytes_field(3, "brain.Event:2")), 0);
  // SessionLog: status = START, which tells TensorBoard to forget the files before this one.
  append(event_with(time, 0, bytes_field(7, number_field(1, 1))), 0);
}

tensorboard_file::~tensorboard_file() {
  std::error_code ignored;
  if (file_ == draft_) std::filesystem::remove(draft_, ignored);
}

void tensorboard_file::append(const std::string& event, step_number step) {
  unwritten_ += record_of(event);
  last_step_ = std::max(last_step_, step);
  if (unwritten_.size() >= most_unwritten) flush();
}

void tensorboard_file::flush() {
  if (unwritten_.empty()) return;
  // Opened each time, since a sweep may have more of these than a process may have descriptors.
  if (!(std::ofstream{file_, std::ios::app | std::ios::binary} << unwritten_ << std::flush))
    throw storage_error{"cannot write " + file_.string()};
  unwritten_.clear();
  unwritten_.shrink_to_fit();
}

void tensorboard_file::show() {
  flush();
  if (file_ == draft_) take_over();
}

void tensorboard_file::take_over() {
  const path folder = draft_.parent_path();
  std::vector<std::string> names = real_file_system().list(folder);
  std::erase_if(names, [](const std::string& name) { return !name.starts_with(file_prefix); });
  if (!names.empty() && same_bytes(folder / names.back(), draft_)) {
    file_ = folder / names.back();
    real_file_system().remove(draft_);
  } else {
    // TensorBoard goes on to a file only if its name sorts after the last.
    const std::int64_t last = names.empty() ? 0 : std::strtoll(names.back().c_str() + file_prefix.size(), nullptr, 10);
    file_ =
        folder / fmt::format("{}{:010}.troupe", file_prefix, std::max(last + 1, static_cast<std::int64_t>(begun_at_)));
    real_file_system().rename(draft_, file_);
  }
  for (const std::string& name : names)
    if (folder / name != file_) std::filesystem::resize_file(folder / name, 0);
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

void tensorboard_file::rewind(step_number step) {
  if (last_step_ <= step) return;
  flush();
  std::ifstream in{file_, std::ios::binary};
  std::uintmax_t kept = 0;
  for (auto event = read_event(in); event && step_of(*event) <= step; event = read_event(in))
    kept += event->size() + framing_bytes;
  if (file_ != draft_) std::filesystem::copy_file(std::exchange(file_, draft_), draft_);
  std::filesystem::resize_file(draft_, kept);
  last_step_ = step;
}

}  // namespace troupe
