"""The keys that each learning-rate policy needs, with values that suit a run's length."""

_USUAL_LENGTH = 10_000  # for a cfg that states none


def suggested_keys(policy: str, max_batches: int) -> dict[str, str]:
    """The policy's keys, with values at which the rate falls to about a hundredth over the run."""
    length = max_batches or _USUAL_LENGTH
    midpoint = str(max(length // 2, 1))
    return {
        "step": {"step": str(length // 3 + 1), "scale": "0.1"},
        "steps": {"steps": f"{length * 8 // 10},{length * 9 // 10}", "scales": "0.1,0.1"},
        "exp": {"gamma": f"{0.01 ** (1 / length):.{len(str(length)) + 1}f}"},
        "sig": {"gamma": f"{-10 / length:.2g}", "step": midpoint},
        "sigmoid": {"gamma": f"{10 / length:.2g}", "step": midpoint},
    }.get(policy, {})


def missing_keys(policy: str, max_batches: int, given: dict[str, str]) -> dict[str, str]:
    """Those of `suggested_keys` that are not among the `given` ones."""
    present = {*given, "scale"} if "gamma" in given else given  # `step` takes gamma in place of scale
    return {key: value for key, value in suggested_keys(policy, max_batches).items() if key not in present}
