"""The releases. They are model-chosen: some bring a known speed-up, and some are its neighbours."""

# Each package has the prefix of its cases, and an older and a newer release for each round.
PAIRS = {
    "pytorch-metric-learning": (
        "metric",
        [("0.9.91", "0.9.92"), ("0.9.96", "0.9.97"), ("0.9.99", "1.0.0"), ("2.4.1", "2.5.0")],
    ),
    "torch-geometric": (
        "geometric",
        [("2.3.1", "2.4.0"), ("2.4.0", "2.5.0"), ("2.5.3", "2.6.0"), ("2.6.0", "2.6.1")],
    ),
    "timm": (
        "timm",
        [("0.6.13", "0.9.2"), ("0.9.2", "0.9.5"), ("1.0.11", "1.0.12"), ("1.0.12", "1.0.13")],
    ),
    "rotary-embedding-torch": (
        "rotary",
        [("0.2.7", "0.3.0"), ("0.3.6", "0.4.0"), ("0.6.5", "0.8.0"), ("0.8.5", "0.8.6")],
    ),
    "monai": (
        "monai",
        [("1.1.0", "1.2.0"), ("1.2.0", "1.3.0"), ("1.3.2", "1.4.0"), ("1.5.0", "1.5.1")],
    ),
}
ROUNDS = 4
# What those need beside torch and numpy. The torchvision must be the one for this torch.
WITH_DEPENDENCIES = "scikit-learn", "einops", "beartype", "huggingface_hub", "safetensors"
WITH_DEPENDENCIES += "pillow", "psutil", "requests", "aiohttp", "pyparsing", "xxhash", "tqdm"
WITHOUT_DEPENDENCIES = ("torchvision==0.28.0",)
