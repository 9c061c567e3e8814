#include "runtime/worker/libtorch/engine/snapshot_copier.hpp"

#include <ATen/core/grad_mode.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "runtime/worker/libtorch/engine/tensors.hpp"

namespace troupe {

void snapshot_copier::copy(const named_tensors& state, snapshot& into) {
  const at::NoGradGuard no_grad;
  const bool on_gpu = !device_.is_cpu();
  const std::vector<at::Tensor> places = places_in_snapshot(state, into, on_gpu);
  const auto copy_all = [&] {
    for (std::size_t index = 0; index < state.size(); ++index) places[index].copy_(state[index].second, on_gpu);
  };
  if (!on_gpu) return copy_all();

  const c10::impl::VirtualGuardImpl streams{device_.type()};
  const c10::Stream side = streams.getStreamFromGlobalPool(device_);
  c10::Event trained{device_.type()};
  trained.record(streams.getStream(device_));
  trained.block(side);
  const c10::StreamGuard on_the_side{side};
  copy_all();
  copied_ = std::make_shared<c10::Event>(device_.type());
  copied_->record(side);
  into.await_copy = [event = copied_] { event->synchronize(); };
}

void snapshot_copier::hold_writes_back() {
  if (copied_) copied_->block(c10::impl::VirtualGuardImpl{device_.type()}.getStream(device_));
  copied_.reset();
}

void snapshot_copier::finish() {
  if (copied_) copied_->synchronize();
  copied_.reset();
}

}  // namespace troupe
