# CUDA 11.5 on nvidia/cuda:11.5.2-base-ubuntu20.04. Its kernels end at capability 8.x, so not for an H100.
torch: 1.11.0
cuda: 11.5
python: 3.7
packages:
  - torchvision
