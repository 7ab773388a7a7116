#include <samesum/communicator.h>

#include <future>
#include <iostream>

int main() {
  const auto store = samesum::NewMemoryStore();
  const auto rank = [&](int number) {
    const auto group = samesum::Communicator::Join(
        {.rank = number, .size = 2, .store = store, .transport = samesum::TransportKind::kUcx});
    double value = number + 1;
    const absl::Status status =
        group.ok()
            ? (*group)->AllReduce(&value, &value, 1, samesum::DataType::kFloat64, samesum::Op::kSum)
            : group.status();
    if (!status.ok()) std::cerr << status << "\n";
    return value;
  };
  auto other = std::async(std::launch::async, rank, 1);
  std::cout << rank(0) << "\n";
}
