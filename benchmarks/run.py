"""Time every verb and method beside its peer: python -m benchmarks.run [TOPIC...] [--scale N...]

Scale 0 is a small input, 1 the usual size and 10 ten times that.
"""

import argparse
import importlib
import logging
import sys
import tempfile
import traceback
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from benchmarks.timing import Case, NoRealDataError, best_seconds

peer_seconds = cache(best_seconds)  # several cases may share a peer


def topics() -> list[str]:
    files = sorted(Path(__file__).parent.glob("*.py"))
    return [file.stem for file in files if "\ndef cases(" in file.read_text()]


def row(case: Case) -> str:
    seconds = best_seconds(case.ours)
    rate = case.items / seconds
    text = f"{case.name:<46}{case.items:>12,} {case.unit:<8}{seconds:>9.3f}{rate:>14,.0f}"
    if case.peer:
        peer_rate = (case.peer_items or case.items) / peer_seconds(case.peer)
        text += f"{rate / peer_rate:>9.2f} x {case.peer_name}"
    return text


def run_topic(topic: str, scale: int) -> bool:
    """Print a topic's rows, and say whether it did not fail."""
    print(f"\n{f'{topic}, scale {scale}':<67}{'CPU s':>9}{'per CPU s':>14}")
    try:
        with tempfile.TemporaryDirectory() as folder:
            for case in importlib.import_module(f"benchmarks.{topic}").cases(Path(folder), scale):
                print(row(case), flush=True)
    except NoRealDataError as error:
        print(f"The rest is skipped. {error}")
    except Exception:
        traceback.print_exc()
        return False
    finally:
        peer_seconds.cache_clear()
    return True


def main(arguments: Sequence[str]) -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", help=f"default: all of {', '.join(topics())}")
    parser.add_argument("--scale", type=int, nargs="+", default=[0, 10])
    options = parser.parse_args(arguments)
    if unknown := set(options.topics) - set(topics()):
        parser.error(f"no topic {', '.join(unknown)}. Choose from: {', '.join(topics())}")
    failed = [
        f"{topic} at scale {scale}"
        for scale in options.scale
        for topic in options.topics or topics()
        if not run_topic(topic, scale)
    ]
    return f"Failed: {', '.join(failed)}." if failed else None


if __name__ == "__main__":
    logging.getLogger("buswarden").setLevel(logging.ERROR)
    sys.exit(main(sys.argv[1:]))
