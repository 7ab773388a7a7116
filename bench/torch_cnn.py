"""Prints the median milliseconds that PyTorch takes for a step of the example CNN."""

from statistics import median
from time import perf_counter

import torch


def main() -> None:
    torch.set_num_threads(2)
    model = torch.nn.Sequential()
    for channels, filters in [(1, 32), (32, 64)]:
        model.append(torch.nn.Conv2d(channels, filters, kernel_size=3, padding="same"))
        model.extend([torch.nn.ReLU(inplace=True), torch.nn.AvgPool2d(2)])
    model.extend([torch.nn.Flatten(), torch.nn.Linear(7 * 7 * 64, 256)])
    model.extend([torch.nn.ReLU(inplace=True), torch.nn.Linear(256, 10)])
    # Channels last is PyTorch's faster layout on a CPU.
    model.to(memory_format=torch.channels_last)
    images = torch.rand(256, 28, 28, 1).permute(0, 3, 1, 2)
    labels = torch.arange(256) % 10
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    def timed_step() -> float:
        began = perf_counter()
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        return perf_counter() - began

    seconds = [timed_step() for _ in range(45)]
    print(1000 * median(seconds[5:]))


main()
