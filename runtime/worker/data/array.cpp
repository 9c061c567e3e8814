#include "runtime/worker/data/array.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "runtime/core/base/descriptor.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/huge_pages.hpp"
#include "runtime/worker/data/array_header.hpp"

namespace troupe {
namespace {

/// Deflate cannot shrink anything by more than this.
constexpr std::int64_t best_compression = 1032;

/// Maps `file`, or fresh memory if there is none. Fresh memory costs nothing until it is written.
std::shared_ptr<char> map_memory(const path& name, std::int64_t bytes, const descriptor& file = descriptor{}) {
  const auto length = static_cast<std::size_t>(bytes);
  void* start = file ? ::mmap(nullptr, length, PROT_READ, MAP_SHARED, file.get(), 0)
                     : ::mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED)
    throw input_error{name.string(), fmt::format("cannot hold its {} bytes: {}", bytes, error_text()),
                      file ? "raise `ulimit -v`, which counts mapped files as memory"
                           : "save it as a plain npy file in C order, which need not fit in memory"};
  if (!file) prefer_huge_pages({static_cast<char*>(start), length});
  return {static_cast<char*>(start), [length](char* memory) { ::munmap(memory, length); }};
}

[[noreturn]] void refuse_size(const path& file, const array_header& header, std::int64_t bytes,
                              const std::string& held) {
  throw input_error{
      file.string(),
      fmt::format("its header describes {} {}, so {} bytes were expected, but it {}", shape_text(header.sizes),
                  names_of(header.type).at(static_cast<std::size_t>(header.type)), header.length + bytes, held),
      "download, copy or save the file again"};
}

void transpose(const char* from, char* to, const shape& sizes, std::int64_t bytes, std::int64_t width) {
  shape strides(sizes.size(), width);
  for (std::size_t axis = 1; axis < sizes.size(); ++axis) strides[axis] = strides[axis - 1] * sizes[axis - 1];
  shape index(sizes.size(), 0);
  for (std::int64_t written = 0, offset = 0; written < bytes; written += width) {
    std::memcpy(to + written, from + offset, static_cast<std::size_t>(width));
    for (std::size_t axis = sizes.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++index[axis] < sizes[axis]) break;
      offset -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
}

float from_half(std::uint16_t bits) {
  const int exponent = (bits >> 10) & 0x1f;
  const int fraction = bits & 0x3ff;
  float magnitude =
      std::ldexp(static_cast<float>(exponent == 0 ? fraction : fraction + 0x400), std::max(exponent, 1) - 25);
  if (exponent == 0x1f) magnitude = fraction == 0 ? INFINITY : NAN;
  return (bits >> 15) == 0 ? magnitude : -magnitude;
}

// The elements may be unaligned, so each is read with memcpy, which compiles to a plain load.
template <class Stored, class Number, class Convert = std::identity>
void convert(const char* from, std::int64_t count, Number* __restrict into, Convert change = {}) {
  for (std::int64_t index = 0; index < count; ++index) {
    Stored value{};
    std::memcpy(&value, from + (index * static_cast<std::int64_t>(sizeof(Stored))), sizeof(Stored));
    into[index] = static_cast<Number>(change(value));  // NOLINT(bugprone-signed-char-misuse): int8 is a number here.
  }
}

#ifdef __x86_64__
[[gnu::target_clones("avx2", "default")]]
#endif
void scale_bytes(const char* from, std::int64_t count, float* __restrict into) {
  for (std::int64_t index = 0; index < count; ++index)
    into[index] = static_cast<float>(static_cast<std::uint8_t>(from[index])) / 255.0F;
}

}  // namespace

array::array(const path& file) : file_{file} {
  input_file input{file};
  const array_header header = read_array_header(input);
  type_ = header.type;
  sizes_ = header.sizes;
  const std::int64_t width = size_of(type_);
  const std::int64_t bytes = bytes_of(type_, sizes_).value_or(-1);
  if (sizes_.empty() || bytes <= 0 || bytes > std::numeric_limits<std::int64_t>::max() / 2)
    throw input_error{file.string(), "its shape " + shape_text(sizes_) + " holds no rows that can be read",
                      "save an array whose first dimension is the rows"};
  row_size_ = bytes / width / rows();
  if (input.gzipped() ? bytes / best_compression > input.size() : header.length + bytes != input.size())
    refuse_size(file, header, bytes, fmt::format("ends at offset {}", input.size()));

  const bool swap = header.big_endian && width > 1;
  const bool reorder = header.column_major && sizes_.size() > 1;
  if (!input.gzipped() && !swap && !reorder) {
    mapped_ = descriptor{::open(file.c_str(), O_RDONLY | O_CLOEXEC)};
    if (!mapped_) throw input_error{file.string(), error_text(), "make the file readable"};
    first_stamp_ = stamp();
    memory_ = map_memory(file, input.size(), mapped_);
    bytes_ = {memory_.get() + header.length, static_cast<std::size_t>(bytes)};
    return;
  }
  memory_ = map_memory(file, bytes);
  const auto got = static_cast<std::int64_t>(input.read({memory_.get(), static_cast<std::size_t>(bytes)}));
  if (got < bytes) refuse_size(file, header, bytes, fmt::format("ends at offset {}", header.length + got));
  if (!input.read(1).empty()) refuse_size(file, header, bytes, "goes on after that");
  if (swap)
    for (char* element = memory_.get(); element < memory_.get() + bytes; element += width)
      std::reverse(element, element + width);
  if (reorder) {
    const std::shared_ptr<char> columns = std::exchange(memory_, map_memory(file, bytes));
    transpose(columns.get(), memory_.get(), sizes_, bytes, width);
  }
  bytes_ = {memory_.get(), static_cast<std::size_t>(bytes)};
}

template <class Number>
void array::copy_row(std::int64_t row, Number* into) const {
  const char* from = bytes_.data() + (row * row_size_ * size_of(type_));
  switch (type_) {
  case element_type::boolean:
  case element_type::u8:
    return convert<std::uint8_t>(from, row_size_, into);
  case element_type::i8:
    return convert<std::int8_t>(from, row_size_, into);
  case element_type::u16:
    return convert<std::uint16_t>(from, row_size_, into);
  case element_type::i16:
    return convert<std::int16_t>(from, row_size_, into);
  case element_type::u32:
    return convert<std::uint32_t>(from, row_size_, into);
  case element_type::i32:
    return convert<std::int32_t>(from, row_size_, into);
  case element_type::u64:
    return convert<std::uint64_t>(from, row_size_, into);
  case element_type::i64:
    return convert<std::int64_t>(from, row_size_, into);
  case element_type::f16:
    return convert<std::uint16_t>(from, row_size_, into, from_half);
  case element_type::f32:
    return convert<float>(from, row_size_, into);
  case element_type::f64:
    return convert<double>(from, row_size_, into);
  default:
    throw std::logic_error{"no array file has this element type"};
  }
}

template void array::copy_row(std::int64_t, float*) const;
template void array::copy_row(std::int64_t, double*) const;
template void array::copy_row(std::int64_t, std::int64_t*) const;

void array::copy_scaled_rows(std::span<const std::int64_t> rows, float* into) const {
  const std::int64_t row_bytes = row_size_ * size_of(type_);
  for (std::size_t index = 0; index < rows.size(); ++index, into += row_size_) {
    // Shuffled rows are not in the cache. Beyond its start, the processor fetches a row ahead by itself.
    const char* later = bytes_.data() + (rows[std::min(index + 2, rows.size() - 1)] * row_bytes);
    for (std::int64_t offset = 0; offset < std::min<std::int64_t>(row_bytes, 1024); offset += 64)
      __builtin_prefetch(later + offset);
    if (type_ == element_type::u8) {
      scale_bytes(bytes_.data() + (rows[index] * row_bytes), row_size_, into);
    } else {
      copy_row(rows[index], into);
    }
  }
}

}  // namespace troupe
