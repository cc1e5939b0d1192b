"""Calls of public packages, as their users make them. Each builder returns `(fn, *args)`.

The packages are imported late, since which release is on the path differs from run to run.
"""

import torch
from torch import nn

CASES = {}


def case(build):
    CASES[build.__name__] = build
    return build


def _inference(fn):
    return torch.no_grad()(lambda *args: fn(*args))


def _embeddings(count=128, classes=16):
    return torch.randn(count, 64), torch.arange(count) % classes


@case
def metric_random_triplets():
    from pytorch_metric_learning.losses import TripletMarginLoss

    return TripletMarginLoss(triplets_per_anchor=4), *_embeddings(256)


@case
def metric_all_triplets():
    from pytorch_metric_learning.losses import TripletMarginLoss

    return TripletMarginLoss(triplets_per_anchor="all"), *_embeddings()


@case
def metric_mined_pairs():
    from pytorch_metric_learning.losses import TripletMarginLoss
    from pytorch_metric_learning.miners import PairMarginMiner

    embeddings, labels = _embeddings(48)
    pairs = PairMarginMiner(pos_margin=0.2, neg_margin=1.4)(embeddings, labels)
    return TripletMarginLoss(), embeddings, labels, pairs


@case
def metric_multi_similarity():
    from pytorch_metric_learning.losses import MultiSimilarityLoss

    return MultiSimilarityLoss(alpha=2, beta=50), *_embeddings(256)


def _graph(nodes=2000, edges=10_000):
    return torch.randn(nodes, 32), torch.randint(nodes, (2, edges))


@case
def geometric_gcn():
    from torch_geometric.nn import GCNConv

    return _inference(GCNConv(32, 32)), *_graph()


@case
def geometric_small_sage():
    from torch_geometric.nn import SAGEConv

    return _inference(SAGEConv(32, 32)), *_graph(30, 100)


@case
def geometric_subgraph():
    from torch_geometric.utils import subgraph

    edges = _graph()[1]
    return lambda nodes: subgraph(nodes, edges, relabel_nodes=True), torch.randperm(2000)[:1000]


@case
def geometric_batching():
    from torch_geometric.data import Batch, Data

    graphs = [Data(*_graph(30, 100)) for _ in range(32)]
    return (lambda: Batch.from_data_list(graphs),)


@case
def geometric_top_k():
    from torch_geometric.nn import TopKPooling

    return _inference(TopKPooling(32)), *_graph(), None, torch.arange(2000) // 50


@case
def quantize_nearest_code():
    from vector_quantize_pytorch import VectorQuantize

    return _inference(VectorQuantize(dim=64, codebook_size=512).eval()), torch.randn(2, 256, 64)


@case
def quantize_residual():
    from vector_quantize_pytorch import ResidualVQ

    model = ResidualVQ(dim=32, num_quantizers=4, codebook_size=128).eval()
    return _inference(model), torch.randn(1, 32, 32)


def _optimizer_step(make):
    model = nn.Sequential(*(nn.Linear(64, 64) for _ in range(12)))
    model(torch.randn(4, 64)).sum().backward()
    optimizer = make(model.parameters())
    optimizer.step()
    return (optimizer.step,)


@case
def optimizer_adamp():
    from pytorch_optimizer import AdamP

    return _optimizer_step(AdamP)


@case
def optimizer_lamb():
    from pytorch_optimizer import Lamb

    return _optimizer_step(Lamb)


@case
def optimizer_adabelief():
    from pytorch_optimizer import AdaBelief

    return _optimizer_step(AdaBelief)


@case
def rotary_queries():
    from rotary_embedding_torch import RotaryEmbedding

    return RotaryEmbedding(32).rotate_queries_or_keys, torch.randn(1, 8, 512, 64)


@case
def rotary_one_token():
    from rotary_embedding_torch import RotaryEmbedding

    return RotaryEmbedding(64).rotate_queries_or_keys, torch.randn(1, 8, 1, 64)


def _masks():
    return (torch.rand(2, 2, 4, 32, 32, 32) > 0.5).float().unbind()


@case
def monai_dice_loss():
    from monai.losses import DiceLoss

    return DiceLoss(sigmoid=True), *_masks()


@case
def monai_dice_metric():
    from monai.metrics import compute_dice

    return compute_dice, *_masks()


@case
def monai_focal_loss():
    from monai.losses import FocalLoss

    return FocalLoss(), *_masks()


@case
def monai_sliding_window():
    from monai.inferers import sliding_window_inference

    return sliding_window_inference, torch.randn(1, 1, 128, 128), (32, 32), 4, torch.sigmoid
