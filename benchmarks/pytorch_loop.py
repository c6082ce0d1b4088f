"""The PyTorch load for `peers`: one convolution, called in a loop, with cuDNN's autotuning on."""

import sys
import time

import torch

_SECONDS_BETWEEN_WAITS = 0.1


def _uniform(*shape: int) -> torch.Tensor:
    values = torch.rand(shape, device="cuda") * 2 - 1
    return values.to(torch.bfloat16, memory_format=torch.channels_last)


def _loop(line: str) -> tuple[int, float]:
    *sizes, seconds = line.split()
    batch, channels, height, width, filters, taps = map(int, sizes)
    x, w = _uniform(batch, channels, height, width), _uniform(filters, channels, taps, taps)
    convolve, padding = torch.nn.functional.conv2d, taps // 2
    convolve(x, w, padding=padding)
    torch.cuda.synchronize()
    started, calls, turns = time.monotonic(), 0, 8
    while (now := time.monotonic()) < started + float(seconds):
        for _ in range(turns):
            convolve(x, w, padding=padding)
        torch.cuda.synchronize()
        calls += turns
        turns *= 2 if time.monotonic() - now < _SECONDS_BETWEEN_WAITS else 1
    return calls, now - started


if __name__ == "__main__":
    torch.backends.cudnn.benchmark = True
    with torch.inference_mode():
        for request in sys.stdin:
            print(*_loop(request), flush=True)
