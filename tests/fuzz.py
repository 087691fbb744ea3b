"""Fuzz the parsers with atheris: `make fuzz`, or `fuzz.py SECONDS [TARGET...]`.

An input may take 10 s and 2 GB. A finding is left in .tools/fuzz/TARGET-*, and belongs in sources/test_fuzzed.py.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["shardmill"]):
    from support.fuzzing import SEEDS, WORDS, attempt

HOME = Path(__file__).parents[1] / ".tools" / "fuzz"
TARGETS = {target.__name__: target for target in SEEDS}


def fuzz(name, seconds):
    corpus = HOME / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[TARGETS[name]]):
        (corpus / f"seed-{number}").write_bytes(seed)
    words = corpus.with_suffix(".dict")
    words.write_text("".join('"{}"\n'.format("".join(f"\\x{byte:02x}" for byte in word)) for word in WORDS))
    limits = [f"-dict={words}", "-timeout=10", "-rss_limit_mb=2048", "-max_len=8192", f"-max_total_time={seconds}"]
    with tempfile.TemporaryDirectory(dir=HOME) as folder:
        arguments = [name, str(corpus), f"-artifact_prefix={corpus}-", "-verbosity=0", "-print_final_stats=1", *limits]
        atheris.Setup(arguments, lambda data: attempt(TARGETS[name], folder, data))
        atheris.Fuzz()


if __name__ == "__main__":
    seconds, *names = sys.argv[1:]
    if len(names) == 1:
        fuzz(names[0], seconds)
    # libFuzzer ends its process, so each target has its own.
    failed = [name for name in names or TARGETS if subprocess.call([sys.executable, __file__, seconds, name])]
    sys.exit(f"Findings in: {', '.join(failed)}" if failed else 0)
