"""What this machine offers a training: GPUs, cores, memory, disk and libraries."""
