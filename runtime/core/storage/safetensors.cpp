#include "runtime/core/storage/safetensors.hpp"

#include <fmt/format.h>

#include <bit>
#include <cstring>

#include "messages/json.hpp"
#include "runtime/core/base/checksum.hpp"
#include "runtime/core/base/errors.hpp"

namespace troupe {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian, and nothing here swaps");

constexpr std::size_t length_bytes = sizeof(std::uint64_t);
constexpr std::uint64_t longest_header = 100'000'000;  // The format's own limit.
constexpr const char* checksum_key = "xxh3";
constexpr std::string_view blank_checksum = "0000000000000000";

/// Where the checksum's digits start. Inside a JSON string, these quotes would be escaped.
std::size_t checksum_place(std::string_view header) {
  constexpr std::string_view opening = R"("xxh3":")";
  const std::size_t found = header.find(opening);
  return found == std::string_view::npos ? found : found + opening.size();
}

std::string header_for(const tensor_index& index) {
  nlohmann::json root{{"__metadata__", index.metadata}};
  root["__metadata__"][checksum_key] = blank_checksum;
  for (const tensor_entry& tensor : index.tensors)
    root[tensor.name] = {{"dtype", name_of(tensor.type)},
                         {"shape", tensor.sizes},
                         {"data_offsets", {tensor.offset, tensor.offset + tensor.bytes}}};
  std::string text = root.dump(-1, ' ', false, json::error_handler_t::replace);
  text.append((8 - (text.size() % 8)) % 8, ' ');
  const std::uint64_t length = text.size();
  std::string header(length_bytes, '\0');
  std::memcpy(header.data(), &length, length_bytes);
  return header + text;
}

}  // namespace

std::int64_t tensor_index::lay_out() {
  std::ranges::stable_sort(tensors, std::greater{}, [](const tensor_entry& tensor) { return size_of(tensor.type); });
  std::int64_t offset = 0;
  for (tensor_entry& tensor : tensors) {
    tensor.offset = offset;
    tensor.bytes = bytes_of(tensor.type, tensor.sizes).value_or(0);
    offset += tensor.bytes;
  }
  return offset;
}

file_summary write_safetensors(file_system& files, const path& file, const tensor_index& index,
                               const byte_producer& data) {
  return write_safetensors([&](const std::string& /*hash*/) { return files.open_for_writing(file, 0); }, index, data);
}

file_summary write_safetensors(const std::function<std::unique_ptr<writable_file>(const std::string& hash)>& open,
                               const tensor_index& index, const byte_producer& data) {
  std::string header = header_for(index);
  checksum sum;
  std::int64_t total = std::ssize(header);
  sum.add(header);
  data([&](std::string_view piece) {
    sum.add(piece);
    total += std::ssize(piece);
  });
  header.replace(checksum_place(header), blank_checksum.size(), sum.hex());
  try {
    const auto out = open(sum.hex());
    out->append(header);
    data([&](std::string_view piece) { out->append(piece); });
    out->sync();
  } catch (const storage_error& error) {
    throw storage_error{with_bytes_needed(error, total)};
  }
  return {total, sum.hex()};
}

safetensors_reader::safetensors_reader(file_system& files, path file) : name_{std::move(file)} {
  try {
    file_ = files.open_for_reading(name_);
  } catch (const storage_error& error) {
    throw damaged_file{error.what()};
  }
  try {
    read_header();
  } catch (const nlohmann::json::exception&) {
    refuse("its header is not a safetensors header");
  } catch (const std::invalid_argument& error) {
    for (const char* packed : {"F4", "F6_E2M3", "F6_E3M2"})
      if (header_.find(fmt::format("\"{}\"", packed)) != std::string::npos)
        throw input_error{name_.string(), fmt::format("it holds {} tensors, which troupe does not support", packed),
                          "convert them to a type of 8 bits or more"};
    refuse(fmt::format("its header has an {}", error.what()));
  }
  check_extents();
}

void safetensors_reader::refuse(const std::string& cause) const {
  throw damaged_file{fmt::format("{}: {}", name_.string(), cause)};
}

void safetensors_reader::read_header() {
  const auto size = static_cast<std::uint64_t>(file_->size());
  if (size < length_bytes) refuse("it is too short to be a safetensors file");
  header_.resize(length_bytes);
  read_range(0, header_);
  std::uint64_t length = 0;
  std::memcpy(&length, header_.data(), length_bytes);
  if (length > size - length_bytes || length > longest_header)
    refuse(fmt::format("it claims a header of {} bytes, and holds {} bytes in all", length, size));
  header_.resize(length_bytes + length);
  read_range(0, header_);

  using plain = nlohmann::json;
  // Without a callback, which would make this quadratic in the tensors. The parser does not recurse.
  const plain root = plain::parse(header_.substr(length_bytes));
  for (const auto& [name, entry] : root.get_ref<const plain::object_t&>()) {
    if (name == "__metadata__") {
      if (!entry.is_null()) entry.get_to(index_.metadata);
      continue;
    }
    const auto [begin, end] = entry.at("data_offsets").get<std::pair<std::int64_t, std::int64_t>>();
    if (begin < 0 || end < begin) refuse(fmt::format("tensor {} has impossible offsets", name));
    index_.tensors.push_back({.name = name,
                              .type = json_as<element_type>(entry.at("dtype").get<std::string>()),
                              .sizes = entry.at("shape").get<shape>(),
                              .offset = begin,
                              .bytes = end - begin});
  }
}

void safetensors_reader::check_extents() {
  std::ranges::stable_sort(index_.tensors, {},
                           [](const tensor_entry& tensor) { return std::pair{tensor.offset, tensor.bytes}; });
  std::int64_t end = 0;
  for (const tensor_entry& tensor : index_.tensors) {
    if (tensor.offset != end || bytes_of(tensor.type, tensor.sizes) != tensor.bytes)
      refuse(fmt::format("the shape and offsets of tensor {} do not agree", tensor.name));
    end += tensor.bytes;
    positions_.emplace(tensor.name, positions_.size());
  }
  if (const std::int64_t held = file_->size() - std::ssize(header_); held != end)
    refuse(fmt::format("its header describes {} bytes of tensors, and it holds {}", end, held));
}

const tensor_entry* safetensors_reader::find(const std::string& name) const {
  const auto found = positions_.find(name);
  return found == positions_.end() ? nullptr : &index_.tensors[found->second];
}

std::string safetensors_reader::stored_checksum() const {
  const auto stored = index_.metadata.find(checksum_key);
  return stored == index_.metadata.end() ? "" : stored->second;
}

void safetensors_reader::verify() const {
  const std::size_t place = checksum_place(header_);
  if (place == std::string::npos) refuse("it has no checksum");
  checksum sum;
  sum.add(std::string{header_}.replace(place, blank_checksum.size(), blank_checksum));
  stream_range(0, file_->size() - std::ssize(header_), [&](std::string_view piece) { sum.add(piece); });
  if (sum.hex() != stored_checksum()) refuse("its checksum does not match its contents");
}

bool safetensors_reader::verify_as(const stored_format& format) const {
  const auto [key, version] = format.entry();
  if (!index_.metadata.contains(key)) return false;
  verify();
  if (index_.metadata.at(key) != version)
    throw input_error{name_.string(), "a later troupe wrote this, in format " + index_.metadata.at(key),
                      "upgrade troupe"};
  return true;
}

void safetensors_reader::read(const tensor_entry& tensor, std::span<char> into) const {
  ensure(std::ssize(into) == tensor.bytes, "a buffer is as large as the tensor that is read into it");
  read_range(std::ssize(header_) + tensor.offset, into);
}

void safetensors_reader::stream(const tensor_entry& tensor, const std::function<void(std::string_view)>& sink) const {
  stream_range(tensor.offset, tensor.bytes, sink);
}

void safetensors_reader::stream_range(std::int64_t offset, std::int64_t bytes,
                                      const std::function<void(std::string_view)>& sink) const {
  in_chunks(bytes, [&](std::int64_t done, std::string& chunk) {
    read_range(std::ssize(header_) + offset + done, chunk);
    sink(chunk);
  });
}

void safetensors_reader::read_range(std::int64_t offset, std::span<char> into) const {
  try {
    file_->read(offset, into);
  } catch (const storage_error& error) {
    throw damaged_file{error.what()};
  }
}

}  // namespace troupe
