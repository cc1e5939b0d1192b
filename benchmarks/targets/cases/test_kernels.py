import library
import torch


def halves(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.float16)


def test_axpy(devperf):
    devperf(library.axpy, halves(1 << 24), halves(1 << 24))


def test_rms_norm(devperf):
    devperf(library.rms_norm, halves(8192, 16384), halves(16384))


def test_column_sums(devperf):
    devperf(library.column_sums, halves(8192, 4096))


def test_matmul(devperf):
    devperf(library.matmul, halves(4096, 4096), halves(4096, 4096))


def test_attention(devperf):
    devperf(library.attention, halves(8192, 128), halves(8192, 128), halves(8192, 128))
