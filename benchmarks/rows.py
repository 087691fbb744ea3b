"""Print results as the rows of a Markdown table."""

from statistics import median


def _print(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def _spread(seconds):
    digits = 3 if median(seconds) < 0.3 else 2 if median(seconds) < 10 else 1
    reach = f" ({min(seconds):.{digits}f}–{max(seconds):.{digits}f})" if len(seconds) > 1 else ""
    return f"{median(seconds):.{digits}f} s{reach}"


def _goal(target, met):
    return target if met else f"**{target}, missed**"


def header():
    _print("Work; baseline", "Shardmill", "Baseline", "Result", "Target")
    _print(*["---"] * 5)


def faster(work, ours, baseline, target=None):
    """`target` is the least ratio of the baseline's time to ours."""
    ratio = median(baseline) / median(ours)
    goal = _goal(f"{target:.3g}", ratio >= target) if target else ""
    _print(work, _spread(ours), _spread(baseline), f"{ratio:.3g} times as fast", goal)


def slower(work, ours, baseline, most=None):
    ratio = median(ours) / median(baseline)
    goal = _goal(f"at most {most:g}", ratio <= most) if most else ""
    _print(work, _spread(ours), _spread(baseline), f"{ratio:.3g} times as long", goal)


def longer(work, ours, baseline, most=None):
    extra = median(ours) - median(baseline)
    goal = _goal(f"at most {most:g} s", extra <= most) if most else ""
    _print(work, _spread(ours), _spread(baseline), f"{extra:.1f} s longer", goal)


def score(work, value, least):
    _print(work, f"{value:.3f}", "", "", _goal(f"{least:g}", value >= least))


def error(work, ours, peers, most):
    """`peers` has each one's error, by its name. `most` is the highest ratio of ours to the best of them."""
    ratio, theirs = ours / min(peers.values()), ", ".join(f"{name} {value:.4g}" for name, value in peers.items())
    _print(work, f"{ours:.4g}", theirs, f"{ratio:.3f} times the error", _goal(f"at most {most:g}", ratio <= most))


def at_most(work, ratio, most):
    _print(work, "", "", f"{ratio:.3f}", _goal(f"at most {most:g}", ratio <= most))


def share(work, value, most):
    _print(work, f"{value:.1%}", "", "", _goal(f"under {most:.0%}", value < most))


def serial(work, cores, most=None):
    """The share of processor time that one thread spends alone, and that of the flow's process with all its threads."""
    goal = _goal(f"under {most:.0%} alone", cores.alone < most) if most else ""
    _print(f"Serial share: {work}", f"{cores.alone:.1%} alone", "", f"{cores.own:.1%} in the flow's process", goal)


def _megabytes(size):
    return f"{size / 1e6:,.0f} MB"


def memory(work, peak, limit):
    _print(work, _megabytes(peak), "", "", _goal(f"under {_megabytes(limit)}", peak < limit))


def more_memory(work, large, small, most):
    _print(
        work,
        *map(_megabytes, (large, small)),
        f"{large / small:.2f} times",
        _goal(f"under {most:g}", large < most * small),
    )


def memory_for_each(work, large, small, more_items, most):
    each = (large - small) / more_items
    _print(work, *map(_megabytes, (large, small)), f"{each:.0f} bytes an item", _goal(f"at most {most}", each <= most))
