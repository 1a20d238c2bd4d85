// Trains a network to tell three spirals apart, with libtorch's C++ front end. spirals.py is its twin.
#include <sinter.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>
#include <torch/utils.h>

#include <chrono>
#include <iostream>

namespace {

constexpr int kSteps = 2000;
constexpr int kWarmSteps = 10;

void train() {
  const torch::Device device("sinter");
  torch::manual_seed(0);
  const torch::Tensor labels = torch::arange(384) % 3;
  const torch::Tensor radius = torch::rand(384);
  const torch::Tensor angle = 5 * radius + labels * 2.0944;
  const torch::Tensor points = torch::stack({radius * angle.cos(), radius * angle.sin()}, 1).to(device);
  const torch::Tensor targets = labels.to(device);

  namespace nn = torch::nn;
  nn::Sequential model(nn::Linear(2, 64), nn::GELU(), nn::Linear(64, 64), nn::GELU(), nn::Linear(64, 3));
  model->to(device);
  torch::optim::SGD optimizer(model->parameters(), torch::optim::SGDOptions(0.1).momentum(0.9));

  auto start = std::chrono::steady_clock::now();
  for (int step = 0; step <= kSteps; ++step) {
    if (step == kWarmSteps) start = std::chrono::steady_clock::now();
    optimizer.zero_grad();
    const torch::Tensor loss = torch::cross_entropy_loss(model->forward(points), targets);
    loss.backward();
    optimizer.step();
    const auto value = loss.item<float>();
    if (step % 500 == 0) std::cout << "step " << step << ": loss " << value << '\n';
  }
  const std::chrono::duration<double, std::micro> elapsed = std::chrono::steady_clock::now() - start;
  std::cout << elapsed.count() / (kSteps + 1 - kWarmSteps) << " us a step\n";
}

}  // namespace

int main() try {
  if (sinter_start() != kSinterOk) throw std::runtime_error(sinter_text());
  std::cout << "target: " << sinter_text() << '\n';
  train();
  sinter_stats();
  std::cout << sinter_text() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
