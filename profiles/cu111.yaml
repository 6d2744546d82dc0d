# The oldest of these profiles with kernels for the A100 and the RTX 30 series.
torch: 1.8.0
cuda: 11.1
python: 3.8
packages:
  - torchvision
