"""Live through seeded histories of 20 rounds, and report the regret of the model in use and the false alarms.

The arguments are the worlds: tables, texts, photos. Each has one clean life, with growth, seasons and a new class, and
some with events at random rounds. SEED picks other histories.
"""

import os
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support import servers, worlds
from support.lives import Life, random_events
from support.mill import Mill

from shardmill.execution.pools import child_processes
from shardmill.orchestration.mode import run_without_prefect

ROUNDS = 20
WORLDS = {"tables": (worlds.Tickets, 2, 8), "texts": (worlds.Texts, 1, 5), "photos": (worlds.Photos, 1, 5)}
"""Each with its number of eventful lives, and of events in one."""
MOST_REGRET, MOST_STOPS, MOST_BEHIND = 0.02, 1 / 50, 0.01


def lived(name, seed, events, folder):
    life = Life(Mill(folder / "store"), WORLDS[name][0](folder / "source", seed), folder)
    print(f"\n{name}, seed {seed}")
    for number, one in enumerate(life.live(ROUNDS, events)):
        why = one.reason.replace("\n", " ")[:150] if one.outcome != "promoted" or one.regret > MOST_REGRET else ""
        print(f"{number:>3} {one.event or '':<13}{one.outcome:<9}{one.accuracy:.3f}  regret {one.regret:.3f}  {why}")
    return life


def summary(name, seed, folder):
    """One row of the table, and whether it meets the targets."""
    world, count, events = WORLDS[name]
    clean = lived(name, seed, {ROUNDS // 2: "new_class"}, folder / "clean")
    behind = clean.behind_a_fresh_start()
    seeds = range(seed + 1, seed + 1 + count)
    others = [lived(name, at, random_events(world, ROUNDS, events, at), folder / str(at)) for at in seeds]
    rounds = [one for life in (clean, *others) for one in life.rounds[1:]]
    regret, calm = max(one.regret for one in rounds), [one for one in rounds if one.is_clean]
    alarms, refusals = sum(one.stopped for one in calm), sum(one.outcome == "refused" for one in calm)
    met = regret <= MOST_REGRET and alarms <= MOST_STOPS * len(calm) and behind <= MOST_BEHIND
    figures = f"{len(rounds)} | {100 * regret:.1f} | {alarms} of {len(calm)} | {refusals} | {100 * behind:.1f}"
    return f"| {name} | {figures} | {'met' if met else 'missed'} |", met


if __name__ == "__main__":
    run_without_prefect()
    with tempfile.TemporaryDirectory() as directory:
        os.environ.update(servers.OFFLINE, SHARDMILL_CACHE=f"{directory}/cache")
        with child_processes(2):
            seed = int(os.environ.get("SEED", 0))
            rows = [summary(name, seed, Path(directory, name)) for name in sys.argv[1:] or WORLDS]
    print("\n| World | Rounds | Worst regret | False alarms | Refused when clean | Behind a fresh start | Targets |")
    print("|---" * 7 + "|", *(row for row, _ in rows), sep="\n")
    sys.exit(not all(met for _, met in rows))
