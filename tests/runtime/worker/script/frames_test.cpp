#include <catch2/catch_all.hpp>

#include "runtime/coordinator/machine/outlet_frames.hpp"
#include "runtime/coordinator/machine/search_frames.hpp"
#include "runtime/core/base/file_system.hpp"
#include "runtime/worker/script/script_frames.hpp"

namespace troupe::testing {
namespace {

/// Each type's sample, as it is after it has been read into its struct.
template <class... Frames>
nlohmann::json read_and_written(const json& samples) {
  nlohmann::json written = nlohmann::json::array();
  for (const json& sample : samples) {
    const auto take = [&]<class Frame>() {
      if (frames::is<Frame>(sample))
        written.push_back(nlohmann::json::parse(to_text(frames::written(frames::read<Frame>(sample)))));
    };
    (take.template operator()<Frames>(), ...);
  }
  CHECK(written.size() == sizeof...(Frames));
  return written;
}

TEST_CASE("each frame has exactly the fields of its sample, which Python's types are checked against too") {
  const std::string text = read_whole(real_file_system(), TROUPE_SOURCE_DIR "/tests/frames.json");
  const nlohmann::json written =
      read_and_written<frames::interpreter, frames::server, frames::started, frames::unusable, frames::serve,
                       frames::fork, frames::forked, frames::exited, frames::search, frames::chosen, frames::store_call,
                       frames::notify, frames::track, frames::outlet_done, frames::start, frames::run, frames::foresee,
                       frames::capture, frames::restore, frames::hold, frames::restore_held, frames::score,
                       frames::finish, frames::result, frames::refused, frames::store, frames::ready, frames::steps,
                       frames::foreseen, frames::captured, frames::restored, frames::held, frames::rows, frames::scored,
                       frames::inexact, frames::finished, frames::warning, frames::status, frames::used,
                       frames::want_result, frames::want_optimizers, frames::failed, frames::examine, frames::examined>(
          json::parse(text));
  CHECK(nlohmann::json::diff(nlohmann::json::parse(text), written).dump() == "[]");
}

}  // namespace
}  // namespace troupe::testing
