# vllm, with the torch that it pins.
torch: 2.5.1
cuda: 12.4
python: 3.11
targets: {gpus: [A100, H100]}
packages: [vllm==0.7.3]
constraints: [transformers<4.50]
