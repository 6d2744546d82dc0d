# Grace Hopper, which is an Arm machine. An x86-64 host can lock, assemble and push this too.
torch: 2.11.0
cuda: 13.0
python: 3.12
platform: linux/arm64
packages:
  - torchvision
targets:
  gpus: [GH200]
