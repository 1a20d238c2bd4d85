"""The cause of each known failure, by entry and dtype. docs/operators.md lists them."""

# Each row has entries, the dtypes in which they fail, and the cause.
KNOWN_FAILURES = [
    (
        ["nn.functional.scaled_dot_product_attention"],
        ["float32", "float64"],
        "Where the softmax saturates, flash attention's gradient has rounding noise in place of the CPU's near-zero "
        "values; its absolute error is under twice the CPU's. The fused kernel also has no second derivative.",
    ),
    (
        ["_batch_norm_with_update", "nn.functional.batch_norm"],
        ["float64"],
        "The input gradient of a batch of two nearly cancels. The absolute error is 2e-16, six times the CPU's.",
    ),
    (["igamma", "igammac"], ["float64"], "The quadrature has 12 correct digits for arguments just above 2."),
    (
        ["logcumsumexp", "linalg.pinv.hermitian"],
        ["float64"],
        "Rounding in an ill-conditioned second derivative: the relative error is five times the CPU's.",
    ),
    (
        ["special.i1e"],
        ["bfloat16", "float16"],
        "PyTorch's formula for the gradient subtracts nearly equal 16-bit values, so one ulp in `i0e` decides it.",
    ),
    (
        ["digamma", "lgamma", "mvlgamma.mvlgamma_p_1", "mvlgamma.mvlgamma_p_3", "mvlgamma.mvlgamma_p_5"],
        ["float64"],
        "The reference is inexact: the CPU's trigamma has 9 correct digits, and Sinter's agrees with mpmath to 15.",
    ),
    (["nn.functional.hardsigmoid"], ["float64"], "The reference is inexact: the CPU's gradient uses 1/6 in float32."),
    (
        ["nn.functional.interpolate.inter-area"],
        ["float64"],
        "The reference is inexact: the CPU's weights sum to 1 only to float32 precision.",
    ),
]
CAUSES = {(entry, dtype): cause for entries, dtypes, cause in KNOWN_FAILURES for entry in entries for dtype in dtypes}
