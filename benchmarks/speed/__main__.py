"""Run the speed benchmarks: python benchmarks/speed [TOPIC ...] [--only PATTERN]."""

import argparse
import importlib
import re
from pathlib import Path

from harness import run_benchmark

TOPICS = sorted(
    {path.stem for path in Path(__file__).parent.glob("*.py")} - {"__main__", "harness"}
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", help=f"default: all of {', '.join(TOPICS)}")
    parser.add_argument("--only", default="", help="run the jobs whose name matches this pattern")
    arguments = parser.parse_args()
    outcomes = []
    for topic in arguments.topics or TOPICS:
        print(f"\n## {topic}\n\n| job | speed | target | | bandwise | peers |\n" + "|---" * 6 + "|")
        module = importlib.import_module(topic)
        outcomes += [
            run_benchmark(benchmark)
            for benchmark in module.generate_benchmarks()
            if re.search(arguments.only, benchmark.name)
        ]
        if hasattr(module, "print_measurements") and re.search(arguments.only, "measurements"):
            module.print_measurements()
    print(f"\n{sum(outcomes)} of {len(outcomes)} targets met")


if __name__ == "__main__":
    main()
