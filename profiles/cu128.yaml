# From the V100 to the B200 and the RTX 50 series.
torch: 2.10.0
cuda: 12.8
python: 3.12
packages:
  - torchvision
