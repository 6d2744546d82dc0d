# torch 2 for drivers older than 525.
torch: 2.4.1
cuda: 11.8
python: 3.11
packages:
  - torchvision
