"""The releases: some across which a timing loop shows a step, and some neutral neighbours."""

# Each package has the prefix of its cases, and an older and a newer release for each round.
PAIRS = {
    "pytorch-metric-learning": (
        "metric",
        [("0.9.92", "0.9.93"), ("0.9.97", "0.9.98"), ("0.9.99", "1.0.0"), ("2.4.1", "2.5.0")],
    ),
    "torch-geometric": (
        "geometric",
        [("2.3.1", "2.4.0"), ("2.4.0", "2.5.0"), ("2.5.3", "2.6.0"), ("2.6.0", "2.6.1")],
    ),
    "vector-quantize-pytorch": (
        "quantize",
        [("0.10.15", "1.0.7"), ("1.7.1", "1.8.1"), ("1.17.8", "1.22.18"), ("1.22.18", "1.25.2")],
    ),
    "pytorch-optimizer": (
        "optimizer",
        [("2.0.1", "2.4.2"), ("3.9.0", "3.10.1"), ("3.10.1", "3.11.0"), ("4.0.0", "4.1.1")],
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
# What those need beside torch and numpy.
DEPENDENCIES = "scikit-learn", "einops", "einx==0.3.0", "beartype", "psutil", "requests", "aiohttp"
DEPENDENCIES += "pyparsing", "xxhash", "tqdm"
