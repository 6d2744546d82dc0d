# The newest torch that has a listed base. CUDA 13 starts at the T4.
torch: 2.16.0
cuda: 13.2
python: 3.13
packages:
  - torchvision
