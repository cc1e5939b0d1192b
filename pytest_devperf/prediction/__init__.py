"""The time that a GPU would take for a trace. All of it is plain arithmetic, with no torch.

`kernels`, `triton_kernels` and `links` price one event each, from the fitted `constants`.
`timeline` lays the events out, and `summary` reads the result. docs/prediction.md has the model.
"""
