# Locked against the tests' made-up wheels and stand-in base. The lock is a sample of format 1: never rewrite it.
torch: 2.4.1
cuda: 11.8
python: 3.11
packages: [torchvision, filelock]
extensions: [./kernels]
apt: [git]
env: {GREETING: 'say "$HOME"'}
copy: {kernels: /opt/kernels}
run: [echo done]
targets: {gpus: [T4, RTX 4090]}
