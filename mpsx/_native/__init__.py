"""libmpsx's devices, queues, command buffers and Programs."""
