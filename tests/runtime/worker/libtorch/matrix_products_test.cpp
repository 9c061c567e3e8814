#include "runtime/worker/libtorch/engine/matrix_products.hpp"

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <catch2/catch_all.hpp>
#include <dlfcn.h>

namespace troupe::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

struct seeded_matrices {
  seeded_matrices() { at::manual_seed(0); }
};

at::Tensor matrix(std::int64_t rows, std::int64_t columns, std::string_view layout = "rows") {
  if (layout == "columns") return at::randn({columns, rows}).t();
  if (layout == "gaps") return at::randn({rows, columns + 3}).narrow(1, 1, columns);
  if (layout == "unaligned")
    return at::randn({(rows * columns) + 1}).narrow(0, 1, rows * columns).view({rows, columns});
  return layout == "repeated" ? at::randn({1, columns}).expand({rows, columns}) : at::randn({rows, columns});
}

/// With bfloat16 or TF32 inside, the error would be over 1e-2.
double error_of(const at::Tensor& single, const at::Tensor& exact) {
  REQUIRE(single.sizes() == exact.sizes());
  return (single.to(at::kDouble) - exact).abs().max().item<double>();
}

at::Tensor exact_copy(const at::Tensor& single) { return single.detach().to(at::kDouble).requires_grad_(); }

TEST_CASE_METHOD(seeded_matrices, "oneDNN's linear layer and its gradients have float32's precision in every layout") {
  const std::string_view input_layout = GENERATE("rows", "columns", "gaps", "unaligned", "repeated");
  const std::string_view other_layout = GENERATE("rows", "columns", "gaps", "unaligned", "repeated");
  const std::int64_t rows = GENERATE(64, 63, 1);
  const std::int64_t width = GENERATE(136, 1);
  CAPTURE(input_layout, other_layout, rows, width);
  const std::array single{matrix(rows, 264, input_layout).detach().requires_grad_(),
                          matrix(width, 264, other_layout).detach().requires_grad_(),
                          at::randn({width}).requires_grad_()};
  const std::array exact{exact_copy(single[0]), exact_copy(single[1]), exact_copy(single[2])};
  const at::Tensor outputs = onednn_linear(single[0], single[1], single[2]);
  const at::Tensor exact_outputs = at::linear(exact[0], exact[1], exact[2]);
  CHECK(error_of(outputs, exact_outputs) < 2e-4);

  const at::Tensor gradient = matrix(rows, width, other_layout);
  outputs.backward(gradient);
  exact_outputs.backward(gradient.to(at::kDouble));
  for (std::size_t index = 0; index < single.size(); ++index)
    CHECK(error_of(single.at(index).grad(), exact.at(index).grad()) < 2e-3);
}

TEST_CASE_METHOD(seeded_matrices, "oneDNN's linear layer takes sequences, needs no bias, and allows a ReLU in place") {
  const at::Tensor inputs = at::randn({5, 7, 24}).transpose(0, 1);
  const at::Tensor weight = matrix(16, 24).requires_grad_();
  const at::Tensor exact_weight = exact_copy(weight);
  const at::Tensor outputs = onednn_linear(inputs, weight).relu_();
  const at::Tensor exact_outputs = at::linear(inputs.to(at::kDouble), exact_weight).relu_();
  CHECK(error_of(outputs, exact_outputs) < 2e-4);
  outputs.sum().backward();
  exact_outputs.sum().backward();
  CHECK(error_of(weight.grad(), exact_weight.grad()) < 2e-4);
}

TEST_CASE_METHOD(seeded_matrices, "a product's bits depend neither on earlier products nor on where it is in memory") {
  const at::Tensor inputs = matrix(64, 784, "unaligned");
  const at::Tensor weight = matrix(256, 784);
  const at::Tensor first = onednn_linear(inputs, weight);
  for (const std::int64_t rows : {8, 72, 256}) onednn_linear(matrix(rows, 784), weight);
  CHECK(onednn_linear(inputs.clone(), weight).equal(first));
}

TEST_CASE_METHOD(seeded_matrices, "a NaN reaches its row of a product and no other") {
  const at::Tensor inputs = matrix(64, 256);
  inputs[5][7] = NAN;
  const at::Tensor spoiled = onednn_linear(inputs, at::zeros({128, 256})).isnan();
  CHECK(spoiled[5].all().item<bool>());
  CHECK(spoiled.sum().item<std::int64_t>() == 128);
}

TEST_CASE_METHOD(seeded_matrices, "operands that do not fit are refused before oneDNN reads them") {
  CHECK_THROWS_WITH(onednn_linear(matrix(64, 256), matrix(256, 128)), ContainsSubstring("cannot be multiplied"));
  CHECK_THROWS_WITH(onednn_linear(matrix(64, 256), matrix(128, 256).to(at::kDouble)), ContainsSubstring("Double"));
}

TEST_CASE_METHOD(seeded_matrices, "the built-in tasks' products leave LibTorch's kernels in place for a user's model") {
  onednn_linear(matrix(64, 784), matrix(256, 784));
  fastest_linear(matrix(64, 784), matrix(256, 784));
  for (const char* name : {"aten::mm", "aten::addmm"}) {
    // This lists the file that registered each kernel.
    const std::string kernels = c10::Dispatcher::singleton().findSchemaOrThrow(name, "").dumpState();
    CHECK_THAT(kernels, ContainsSubstring("RegisterCPU") && !ContainsSubstring("matrix_products"));
  }
}

TEST_CASE_METHOD(seeded_matrices, "oneDNN's symbols stay apart from those of the copy inside LibTorch") {
  onednn_linear(matrix(8, 8), matrix(8, 8));
  CHECK(::dlsym(RTLD_DEFAULT, "dnnl_sgemm") == nullptr);
}

}  // namespace
}  // namespace troupe::testing
