// bench-bare mlp|cnn STEPS THREADS stock|troupe: LibTorch's work for the steps, with no check, log or checkpoint.
// With `troupe` it has the kernels and the allocator settings that troupe chooses, so what troupe then lacks is the
// cost of its guarantees.
#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <ATen/core/grad_mode.h>
#include <malloc.h>

#include <iostream>

#include "bench/usage.hpp"
#include "runtime/platform/process/worker_process.hpp"
#include "runtime/worker/libtorch/engine/matrix_products.hpp"

namespace {

using tensors = std::vector<at::Tensor>;

/// Each layer's weight, then its bias.
tensors make_model(bool convolutional) {
  using shapes = std::vector<std::vector<std::int64_t>>;
  tensors parameters;
  for (const auto& sizes : convolutional ? shapes{{16, 1, 3, 3}, {32, 16, 3, 3}, {128, 1568}, {10, 128}}
                                         : shapes{{256, 784}, {128, 256}, {10, 128}}) {
    const auto layout = sizes.size() == 4 ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous;
    const at::Tensor weight = at::empty(sizes, at::kFloat, layout);
    const double bound = std::sqrt(static_cast<double>(sizes.front()) / static_cast<double>(weight.numel()));
    for (const at::Tensor& tensor : {weight, at::empty({sizes.front()})})
      parameters.push_back(tensor.uniform_(-bound, bound).set_requires_grad(true));
  }
  return parameters;
}

at::Tensor forward(const tensors& parameters, at::Tensor x, bool blocked) {
  auto layer = parameters.begin();
  if (blocked && layer->dim() == 4) x = x.to_mkldnn();
  for (; layer->dim() == 4; layer += 2)
    x = at::max_pool2d(at::conv2d(x, layer[0], layer[1], 1, 1), {2, 2}, {2, 2}).relu();
  x = x.to_dense().flatten(1);
  for (; layer + 2 < parameters.end(); layer += 2) x = at::linear(x, layer[0], layer[1]).relu_();
  return at::linear(x, layer[0], layer[1]);
}

template <class Make>
tensors one_for_each(const tensors& parameters, Make make) {
  tensors made;
  std::ranges::transform(parameters, std::back_inserter(made), make);
  return made;
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 5) return 2;
  const bool as_troupe = std::string_view{arguments[4]} == "troupe";
  if (as_troupe) {
    troupe::keep_freed_memory();
    troupe::use_fastest_matrix_products();
  }
  at::Context::setFlushDenormal(true);
  ::mallopt(M_MMAP_THRESHOLD, 32 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 1 << 30);
  at::set_num_threads(std::stoi(arguments[3]));
  const int steps = std::stoi(arguments[2]);
  // Noise, in the place and of the size of Fashion-MNIST.
  const at::Tensor pixels = at::randint(256, {60'000, 1, 28, 28}, at::kByte);
  const at::Tensor labels = at::randint(10, {60'000}, at::kLong);
  const tensors parameters = make_model(std::string_view{arguments[1]} == "cnn");
  const auto zeros = [](const at::Tensor& like) { return at::zeros_like(like); };
  const tensors averages = one_for_each(parameters, zeros);
  const tensors squares = one_for_each(parameters, zeros);

  const double seconds = troupe::bench::seconds_for([&] {
    for (int step = 1; step <= steps; ++step) {
      const at::Tensor rows = at::randint(pixels.size(0), {64}, at::kLong);
      const at::Tensor outputs = forward(parameters, pixels.index_select(0, rows).to(at::kFloat).div_(255), as_troupe);
      at::cross_entropy_loss(outputs, labels.index_select(0, rows)).backward();
      const at::NoGradGuard no_grad;
      const tensors gradients =
          one_for_each(parameters, [](const at::Tensor& tensor) { return std::exchange(tensor.mutable_grad(), {}); });
      at::_fused_adam_(parameters, gradients, averages, squares, {},
                       tensors(parameters.size(), at::full({}, step, at::kFloat)), 1e-3, 0.9, 0.999, 0, 1e-8, false,
                       false);
    }
  });
  std::cout << R"({"steps_per_second": )" << steps / seconds << R"(, "megabytes": )" << troupe::bench::peak_megabytes()
            << "}\n";
}
