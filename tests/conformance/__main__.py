"""Runs the selected tasks that have no stored result, and writes docs/operators.md once every task has one.

python -m conformance build/conformance
python -m conformance build/conformance --rerun --entries 'nn.functional.conv*' std --targets cpu --dtypes float32
"""

import argparse
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path

import torch

from conformance import processes, table, worker
from conformance.causes import CAUSES
from conformance.matrix import CONFIGURATIONS, DTYPES, EXTENDED_CONFIGURATIONS, TARGETS
from conformance.results import ResultStore, Task


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("directory", type=Path, help="stores each task's measured errors")
    add("--entries", nargs="+", default=["*"], metavar="PATTERN", help="entry names, with shell wildcards")
    add("--checks", nargs="+", default=worker.CHECKS, choices=worker.CHECKS)
    add("--targets", nargs="+", default=TARGETS, choices=TARGETS)
    add("--dtypes", nargs="+", default=DTYPES, choices=DTYPES)
    add("--failing", action="store_true", help="select only the tasks whose stored result is a failure, and rerun them")
    add("--rerun", action="store_true", help="also run the selected tasks that have a stored result")
    add("--extended", action="store_true", help="run every entry with up to 8 samples, on every target")
    add("--seed", type=int, default=0)
    add("--jobs", type=int, default=os.cpu_count())
    return parser.parse_args()


def list_tasks(options: argparse.Namespace) -> list[Task]:
    return [
        Task(x.check, x.target, x.dtype, entry, x.sample_count, options.seed)
        for x in (EXTENDED_CONFIGURATIONS if options.extended else CONFIGURATIONS)
        for entry in worker.list_entries(x.check, x.dtype)
        if x.includes_entry(entry)
    ]


def is_selected(task: Task, options: argparse.Namespace) -> bool:
    if task.check not in options.checks or task.target not in options.targets or task.dtype not in options.dtypes:
        return False
    return any(fnmatchcase(task.entry, pattern) for pattern in options.entries)


def run_and_store(tasks: list[Task], store: ResultStore, job_count: int) -> None:
    def drain_queue(target: str, queue: Iterator[Task]) -> None:
        for task, result in processes.run_tasks(target, queue):
            store.add_result(task, result)

    for target in TARGETS:
        queue = iter([task for task in tasks if task.target == target])
        with ThreadPoolExecutor(job_count) as pool:
            for future in [pool.submit(drain_queue, target, queue) for _ in range(job_count)]:
                future.result()


def main() -> None:
    options = parse_arguments()
    store, tasks = ResultStore(options.directory, torch.__version__), list_tasks(options)
    for pattern in options.entries:
        if not any(fnmatchcase(task.entry, pattern) for task in tasks):
            sys.exit(f"no entry matches {pattern!r}")
    selected = [task for task in tasks if is_selected(task, options)]
    if options.failing:
        selected = [task for task in selected if task in store.results and store.results[task].failures]
    pending = [task for task in selected if options.rerun or options.failing or task not in store.results]
    run_and_store(pending, store, options.jobs)

    for task in selected:
        for failure in store.results[task].failures:
            print(f"{task.check} {task.target} {task.dtype} {task.entry}: {failure}")
    if missing_count := sum(task not in store.results for task in tasks):
        print(f"{table.PATH.name} was not written: {missing_count} of {len(tasks)} tasks have no result")
        sys.exit(any(store.results[task].failures for task in selected))
    results = {task: store.results[task] for task in tasks}
    failing = {(task.entry, task.dtype) for task, result in results.items() if result.failures}
    if unexplained := sorted(failing - CAUSES.keys()):
        sys.exit(f"{table.PATH.name} was not written: conformance/causes.py has no cause for {unexplained}")
    table.PATH.write_text(table.format_page(results, CAUSES))
    if unused := sorted(CAUSES.keys() - failing):
        print(f"conformance/causes.py has causes for entries that pass with this seed: {unused}")


if __name__ == "__main__":
    main()
