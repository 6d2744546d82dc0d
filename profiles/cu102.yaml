# NVIDIA has deleted every CUDA 10.2 image, so this builds on the oldest that survives,
# nvidia/cuda:11.0.3-base-ubuntu20.04. The wheel brings its own CUDA 10.2 and cuDNN.
torch: 1.11.0
cuda: 10.2
python: 3.7
packages:
  - torchvision
