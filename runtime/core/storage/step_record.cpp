#include "runtime/core/storage/step_record.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <span>

namespace troupe {
namespace {

/// It is in each file's name, so a file of another format is passed over.
constexpr int record_format = 1;
/// A node sends a whole file whenever it has changed.
constexpr step_number steps_in_piece = 1 << 16;

path piece_file(const path& folder, step_number piece) {
  return folder / fmt::format("from-{:08}.v{}.bin", piece * steps_in_piece, record_format);
}

}  // namespace

step_trace step_trace::of(const step_outcome& outcome) {
  return {std::max(outcome.batch, 1U), static_cast<float>(outcome.learning_rate), outcome.loss};
}

std::optional<step_part> differing_part(const step_trace& one, const step_trace& other) {
  const auto differ = [](double left, double right) {
    return left != right && !(std::isnan(left) && std::isnan(right));
  };
  if (one.batch != other.batch) return step_part::batch;
  if (differ(one.rate, other.rate)) return step_part::rate;
  return differ(one.loss, other.loss) ? std::optional{step_part::loss} : std::nullopt;
}

void step_record::write(const std::vector<step_outcome>& outcomes) {
  std::vector<step_trace> traces(outcomes.size());
  std::ranges::transform(outcomes, traces.begin(), step_trace::of);
  for (std::span rest{traces}; !rest.empty();) {
    const step_number step = outcomes.back().step + 1 - std::ssize(rest);
    if (std::exchange(open_piece_, step / steps_in_piece) != step / steps_in_piece) {
      ::mkdir(folder_.c_str(), 0777);
      file_ = descriptor{
          ::open(piece_file(folder_, open_piece_).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666)};
    }
    const step_number place = step % steps_in_piece;
    const std::span part = rest.first(std::min(rest.size(), static_cast<std::size_t>(steps_in_piece - place)));
    std::ignore = ::pwrite(file_.get(), part.data(), part.size_bytes(), place * static_cast<off_t>(sizeof(step_trace)));
    rest = rest.subspan(part.size());
  }
}

step_trace step_record::at(step_number step) {
  if (std::exchange(read_piece_, step / steps_in_piece) != step / steps_in_piece) {
    read_.assign(steps_in_piece, {});
    const descriptor file{::open(piece_file(folder_, read_piece_).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    std::ignore = ::read(file.get(), read_.data(), std::span{read_}.size_bytes());
  }
  return read_[static_cast<std::size_t>(step % steps_in_piece)];
}

}  // namespace troupe
