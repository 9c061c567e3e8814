#include "runtime/views/report/tensorboard_file.hpp"

#include <boost/crc.hpp>
#include <fmt/format.h>
#include <protozero/pbf_builder.hpp>
#include <protozero/pbf_message.hpp>

#include <bit>
#include <fstream>

#include "runtime/core/base/anchor.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

constexpr std::string_view file_prefix = "events.out.tfevents.";
constexpr std::size_t framing_bytes = 16;  // A record's length and two checksums.
constexpr std::size_t most_unwritten = 32 << 10;

template <class Number>
std::string raw(Number number) {
  const auto bytes = std::bit_cast<std::array<char, sizeof number>>(number);
  return {bytes.data(), bytes.size()};
}

// The fields that we use of TensorBoard's event.proto, summary.proto and tensor.proto.
// NOLINTBEGIN(performance-enum-size): protozero asks for this type.
enum class event_field : protozero::pbf_tag_type {
  wall_time = 1,
  step = 2,
  file_version = 3,
  summary = 5,
  session_log = 7
};
enum class session_log_field : protozero::pbf_tag_type { status = 1 };
enum class summary_field : protozero::pbf_tag_type { value = 1 };
enum class value_field : protozero::pbf_tag_type { tag = 1, simple_value = 2, tensor = 8, metadata = 9 };
enum class tensor_field : protozero::pbf_tag_type { dtype = 1, tensor_shape = 2, string_val = 8 };
enum class metadata_field : protozero::pbf_tag_type { plugin_data = 1 };
enum class plugin_field : protozero::pbf_tag_type { plugin_name = 1 };
// NOLINTEND(performance-enum-size)
constexpr std::int32_t session_start = 1;
constexpr std::int32_t string_dtype = 7;

std::string event_with(double time, step_number step, event_field field, const std::string& content) {
  std::string bytes;
  protozero::pbf_builder<event_field> message{bytes};
  message.add_double(event_field::wall_time, time);
  message.add_int64(event_field::step, step);
  message.add_bytes(field, content);
  return bytes;
}

step_number step_of(const std::string& event) {
  protozero::pbf_message<event_field> message{event};
  return message.next(event_field::step, protozero::pbf_wire_type::varint) ? message.get_int64() : 0;
}

std::string scalar_summary(const metric_map& values) {
  std::string bytes;
  protozero::pbf_builder<summary_field> summary{bytes};
  for (const auto& [tag, number] : values) {
    protozero::pbf_builder<value_field> value{summary, summary_field::value};
    value.add_string(value_field::tag, tag);
    value.add_float(value_field::simple_value, static_cast<float>(number));
  }
  return bytes;
}

std::string text_summary(const std::string& tag, const std::string& markdown) {
  std::string bytes;
  {  // A nested message gets its length when its builder is destroyed.
    protozero::pbf_builder<summary_field> summary{bytes};
    protozero::pbf_builder<value_field> value{summary, summary_field::value};
    value.add_string(value_field::tag, tag);
    {
      protozero::pbf_builder<tensor_field> tensor{value, value_field::tensor};
      tensor.add_enum(tensor_field::dtype, string_dtype);
      tensor.add_message(tensor_field::tensor_shape, std::string{});
      tensor.add_bytes(tensor_field::string_val, markdown);
    }
    protozero::pbf_builder<metadata_field> metadata{value, value_field::metadata};
    protozero::pbf_builder<plugin_field> plugin{metadata, metadata_field::plugin_data};
    plugin.add_string(plugin_field::plugin_name, "text");
  }
  return bytes;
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
  std::filesystem::create_directories(anchored_to_change(folder));
  real_file_system().remove(draft_);
  append(event_with(time, 0, event_field::file_version, "brain.Event:2"), 0);
  // This tells TensorBoard to forget the files before this one.
  std::string session_log;
  protozero::pbf_builder<session_log_field>{session_log}.add_enum(session_log_field::status, session_start);
  append(event_with(time, 0, event_field::session_log, session_log), 0);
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
  if (!(std::ofstream{anchored_to_change(file_), std::ios::app | std::ios::binary} << unwritten_ << std::flush))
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
    if (folder / name != file_) std::filesystem::resize_file(anchored_to_change(folder / name), 0);
}

void tensorboard_file::add_scalars(double time, step_number step, const metric_map& values) {
  append(event_with(time, step, event_field::summary, scalar_summary(values)), step);
}

void tensorboard_file::add_text(double time, step_number step, const std::string& tag, std::string_view text) {
  const std::string as_code = "    " + joined(split(printable(text), '\n'), "\n    ");
  append(event_with(time, step, event_field::summary, text_summary(tag, as_code)), step);
}

void tensorboard_file::rewind(step_number step) {
  if (last_step_ <= step) return;
  flush();
  std::ifstream in{file_, std::ios::binary};
  std::uintmax_t kept = 0;
  for (auto event = read_event(in); event && step_of(*event) <= step; event = read_event(in))
    kept += event->size() + framing_bytes;
  if (file_ != draft_) std::filesystem::copy_file(file_, draft_);
  file_ = draft_;
  std::filesystem::resize_file(draft_, kept);
  last_step_ = step;
}

}  // namespace troupe
