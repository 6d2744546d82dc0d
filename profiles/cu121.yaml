# From Maxwell to the H100.
torch: 2.4.1
cuda: 12.1
python: 3.11
packages:
  - torchvision
