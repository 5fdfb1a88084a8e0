"""A torch module whose forward pass is an mpsx int4 Linear, for inference."""

import functools

import torch

import mpsx


@functools.cache
def queue_over(device: str, stream: int | None) -> mpsx.CommandQueue:
    return mpsx.device(device).command_queue(stream)


class Int4Linear(torch.nn.Module):
    """Stands in for a torch.nn.Linear on the CPU or on CUDA, and stays on that device."""

    def __init__(self, linear: torch.nn.Linear, group_size: int = 32) -> None:
        super().__init__()
        device = str(linear.weight.device)
        weight = mpsx.quantize(linear.weight.detach(), "int4", group_size=group_size, device=device)
        bias = None if linear.bias is None else mpsx.from_dlpack(linear.bias.detach())
        self.kernel = mpsx.Linear(weight, bias)
        self.out_features = linear.out_features

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = x.new_empty((*x.shape[:-1], self.out_features))
        stream = torch.cuda.current_stream(x.device).cuda_stream if x.is_cuda else None
        cb = queue_over(str(x.device), stream).command_buffer()
        self.kernel.encode(cb, mpsx.from_dlpack(x.detach()), out=mpsx.from_dlpack(y))
        cb.commit()
        if not x.is_cuda:  # on CUDA the work is on torch's own stream, and so already in order
            cb.wait()
        return y


if __name__ == "__main__":
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"), torch.no_grad():
        dense, x = torch.nn.Linear(512, 256), torch.randn(4, 512)
        difference = (Int4Linear(dense)(x) - dense(x)).norm() / dense(x).norm()
    print(f"on {x.device}, int4 differs from float32 by {difference:.1%}")
