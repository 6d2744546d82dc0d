# Packages that were used with torch 1, in versions that work.
torch: 1.13.1
cuda: 11.7
python: 3.9
targets: {gpus: [A100, V100]}
packages:
  - torchvision
  - torchaudio
  - timm==0.6.13
  - opencv-python-headless==4.7.0.72
  - albumentations==1.3.0
  - kornia==0.6.10
  - scikit-image==0.24.0
  - einops==0.8.2
  - transformers==4.26.1
  - datasets==2.10.1
  - accelerate==0.17.1
  - sentencepiece==0.2.1
  - librosa==0.10.0
  - soundfile==0.13.1
  - pytorch-lightning==1.9.4
  - torchmetrics==0.11.4
  - tensorboard==2.21.0
  - wandb==0.26.1
  - scikit-learn==1.6.0
  - pandas==2.3.2
  - matplotlib==3.9.4
  - onnx==1.19.1
  - flask==3.1.3
  - notebook==7.5.8
  - seaborn==0.13.2
  - tqdm==4.70.1
constraints: [pyarrow<15, huggingface-hub<0.20]
