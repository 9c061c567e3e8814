#include "runtime/worker/libtorch/engine/replica_group.hpp"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>
#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#ifdef TROUPE_WITH_NCCL
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#endif

#include "runtime/core/base/errors.hpp"
#include "runtime/worker/libtorch/engine/device.hpp"

namespace troupe {
namespace {

/// A replica may wait for as long as rank 0 waits for an evaler. Hangs are the supervisor's to notice.
constexpr std::chrono::hours patience{24 * 20};
constexpr std::size_t bucket_bytes = 25 << 20;

/// Setting up Gloo or NCCL only sets, gets and waits, so the rest of a store is left to the base class.
class message_store final : public c10d::HashStore {
public:
  explicit message_store(std::shared_ptr<rendezvous> meeting) : meeting_{std::move(meeting)} {}

  c10::intrusive_ptr<Store> clone() override { return c10::make_intrusive<message_store>(meeting_); }
  void set(const std::string& key, const rendezvous::bytes& value) override { meeting_->publish(key, value); }
  rendezvous::bytes get(const std::string& key) override { return meeting_->await(key); }
  bool hasExtendedApi() const override { return false; }

  bool check(const std::vector<std::string>& keys) override {
    return std::ranges::all_of(keys, [this](const std::string& key) { return meeting_->has(key); });
  }

  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) meeting_->await(key);
  }
  void wait(const std::vector<std::string>& keys, const std::chrono::milliseconds& /*timeout*/) override { wait(keys); }

private:
  std::shared_ptr<rendezvous> meeting_;
};

/// NCCL gives its cause on the later lines.
std::string whole_text(const std::exception& error) {
  const auto* from_libtorch = dynamic_cast<const c10::Error*>(&error);
  return from_libtorch != nullptr ? from_libtorch->what_without_backtrace() : error.what();
}

/// An error here is this replica's own. Taken for a lost peer, it would be waited on, and tried over and over.
template <class Call>
auto setting_up(const char* library, Call call) {
  try {
    return call();
  } catch (const std::exception& error) {
    throw std::runtime_error{fmt::format("{} could not be set up: {}", library, whole_text(error))};
  }
}

void compare_gpus(const job_setup& setup, at::Device device) {
  const std::string& own = gpu_of(device).id;
  setup.meeting->publish(fmt::format("gpu/{}", setup.place.rank), {own.begin(), own.end()});
  std::vector<std::string> id_by_rank;
  for (std::int64_t rank = 0; rank < setup.config.train.replicas; ++rank) {
    const rendezvous::bytes id = setup.meeting->await(fmt::format("gpu/{}", rank));
    id_by_rank.emplace_back(id.begin(), id.end());
  }
  check_own_gpus(id_by_rank);
}

template <class Call>
auto with_peers(Call call) {
  try {
    return call();
  } catch (const std::exception& error) {
    throw link_error{"it lost touch with another rank: " + whole_text(error)};
  }
}

/// Runs of tensors that can share a flat buffer. The layout depends on the list alone, and so does the order in which
/// the replicas' numbers are added.
std::vector<tensor_list> buckets_of(const tensor_list& tensors) {
  std::vector<tensor_list> buckets;
  std::map<std::pair<at::ScalarType, bool>, std::pair<std::size_t, std::size_t>> filling;  // Index and bytes.
  for (const at::Tensor& tensor : tensors) {
    const auto [entry, is_first] = filling.try_emplace({tensor.scalar_type(), tensor.is_cpu()});
    auto& [index, bytes] = entry->second;
    if (is_first || bytes + tensor.nbytes() > bucket_bytes) {
      entry->second = {buckets.size(), 0};
      buckets.emplace_back();
    }
    buckets[index].push_back(tensor);
    bytes += tensor.nbytes();
  }
  return buckets;
}

/// A flat tensor, and a view into it for each of `like`, with that tensor's own layout if it is dense.
std::pair<at::Tensor, tensor_list> flat_buffer(const tensor_list& like) {
  std::int64_t total = 0;
  for (const at::Tensor& tensor : like) total += tensor.numel();
  const at::Tensor flat = at::empty({total}, like.front().options());
  tensor_list views;
  std::int64_t offset = 0;
  for (const at::Tensor& tensor : like) {
    views.push_back(tensor.is_non_overlapping_and_dense()
                        ? flat.as_strided(tensor.sizes(), tensor.strides(), offset)
                        : flat.narrow(0, offset, tensor.numel()).view(tensor.sizes()));
    offset += tensor.numel();
  }
  return {flat, views};
}

}  // namespace

class replica_group::backends {
public:
  backends(const job_setup& setup, at::Device device) : leads{setup.place.rank == 0} {
    const auto size = static_cast<int>(setup.config.train.replicas);
    const auto store = c10::make_intrusive<message_store>(setup.meeting);
    const auto options = c10d::ProcessGroupGloo::Options::create(patience);
    options->devices = {
        setting_up("Gloo", [&] { return c10d::ProcessGroupGloo::createDeviceForHostname(setup.place.address); })};
    options->threads = 1;
    host_ =
        with_peers([&] { return c10::make_intrusive<c10d::ProcessGroupGloo>(store, setup.place.rank, size, options); });
    if (device.is_cpu()) return;
    compare_gpus(setup, device);
#ifdef TROUPE_WITH_NCCL
    if (setup.place.address == "127.0.0.1") ::setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    const auto nccl_options = c10d::ProcessGroupNCCL::Options::create();
    nccl_options->timeout = patience;
    setting_up("NCCL", [&] {
      gpu_ = c10::make_intrusive<c10d::ProcessGroupNCCL>(c10::make_intrusive<c10d::PrefixStore>("nccl", store),
                                                         setup.place.rank, size, nccl_options);
      // It would otherwise connect in the first collective.
      gpu_->eagerConnectSingleDevice(device);
    });
#else
    throw input_error{"train.replicas", "this troupe was built without NCCL",
                      "build it against a CUDA LibTorch that has NCCL, with nccl.h on CMake's paths"};
#endif
  }

  c10::intrusive_ptr<c10d::Work> start_sum(const at::Tensor& tensor) {
    tensor_list one{tensor};
    return with_peers([&] { return for_tensor(tensor).allreduce(one); });
  }

  static void finish(const c10::intrusive_ptr<c10d::Work>& work) {
    with_peers([&] { work->wait(); });
  }

  /// As bytes, so that any type will do.
  void broadcast(const at::Tensor& flat) {
    tensor_list one{flat.view(at::kByte)};
    finish(with_peers([&] { return for_tensor(flat).broadcast(one); }));
  }

  const bool leads;

private:
  c10d::Backend& for_tensor(const at::Tensor& tensor) { return tensor.is_cpu() ? *host_ : *gpu_; }

  c10::intrusive_ptr<c10d::Backend> host_;
  c10::intrusive_ptr<c10d::Backend> gpu_;
};

replica_group::replica_group(const job_setup& setup, at::Device device)
    : backends_{std::make_unique<backends>(setup, device)} {}

// The connections stay open until the process is ended, which happens to all the replicas together. Closing them any
// earlier would look to the others like a failure.
replica_group::~replica_group() { [[maybe_unused]] const backends* kept = backends_.release(); }

void replica_group::announce(const order& next) {
  static_assert(std::is_trivially_copyable_v<order>);
  order copy = next;
  backends_->broadcast(at::from_blob(&copy, {sizeof copy}, at::kByte));
}

replica_group::order replica_group::hear() {
  order next;
  backends_->broadcast(at::from_blob(&next, {sizeof next}, at::kByte));
  return next;
}

void replica_group::broadcast(const named_tensors& tensors) {
  const at::NoGradGuard no_grad;
  tensor_list values;
  for (const auto& [name, tensor] : tensors) values.push_back(tensor);
  for (const tensor_list& bucket : buckets_of(values)) {
    const auto [flat, views] = flat_buffer(bucket);
    if (backends_->leads) at::_foreach_copy_(views, bucket);
    backends_->broadcast(flat);
    if (!backends_->leads) at::_foreach_copy_(bucket, views);
  }
}

replica_group::totals replica_group::add_up(double loss, double weight, const tensor_list& weights) {
  std::vector<double> numbers{loss * weight, weight};
  for (const at::Tensor& each : weights) numbers.push_back(each.grad().defined() ? 1 : 0);
  backends::finish(backends_->start_sum(at::from_blob(numbers.data(), {std::ssize(numbers)}, at::kDouble)));
  totals all{.loss = numbers[1] > 0 ? numbers[0] / numbers[1] : 0, .weight = numbers[1]};
  for (std::size_t index = 0; index < weights.size(); ++index)
    if (numbers[index + 2] > 0) all.with_gradients.push_back(weights[index]);
  return all;
}

void replica_group::sum_gradients(const tensor_list& weights, double factor) {
  const at::NoGradGuard no_grad;
  std::vector<c10::intrusive_ptr<c10d::Work>> under_way;  // One bucket travels while the next is filled.
  for (const tensor_list& bucket : buckets_of(weights)) {
    auto [flat, views] = flat_buffer(bucket);
    for (std::size_t index = 0; index < bucket.size(); ++index) {
      at::Tensor& gradient = bucket[index].mutable_grad();
      gradient = gradient.defined() ? views[index].copy_(gradient).mul_(factor) : views[index].zero_();
    }
    under_way.push_back(backends_->start_sum(flat));
  }
  std::ranges::for_each(under_way, backends::finish);
}

}  // namespace troupe
