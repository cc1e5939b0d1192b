"""Every use of a private part of torch, Triton or pytest. A new release may break these."""
