"""What a training step costs when commands share a machine, with torch's own threads and with robustmed's.

Each command is a process that trains a ResNet-18 on 64 px images for some seconds, with as many threads as it
would have by itself. Two commands that lose only their share take twice the time of one.
"""

import argparse
import os
import subprocess
import sys
import time

import numpy as np

from robustbench_med.core.threads import thread_defaults, usable_cores


def train(seconds: float) -> None:
    """Say when ready, wait for the word, and print the ms of wall time and of CPU time that a step takes."""
    import torch
    from torchvision.models import resnet18

    network, images = resnet18(), torch.rand(16, 3, 64, 64)
    network(images).mean().backward()
    print(flush=True)
    input()
    wall_start, cpu_start, steps = time.perf_counter(), time.process_time(), 0
    while time.perf_counter() - wall_start < seconds:
        network(images).mean().backward()
        steps += 1
    print(1000 * (time.perf_counter() - wall_start) / steps, 1000 * (time.process_time() - cpu_start) / steps)


def step_times(environment: dict[str, str], commands: int, seconds: float) -> tuple[float, float]:
    """The mean ms of wall time and of CPU time of a step, in so many commands that run at once."""
    command = [sys.executable, __file__, "--train", "--seconds", str(seconds)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen(command, env=environment, **pipes) for _ in range(commands)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    wall, cpu = np.mean([list(map(float, process.communicate()[0].split())) for process in processes], axis=0)
    return wall, cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=8, help="of training, for each row")
    parser.add_argument("--commands", type=int, nargs="+", default=[1, 2], help="how many run at once")
    parser.add_argument("--train", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.train:
        train(options.seconds)
        return

    of_threads = ("OMP_", "GOMP_", "KMP_", "MKL_")
    unset = {name: value for name, value in os.environ.items() if not name.startswith(of_threads)}
    environments = {"torch's own": unset, "robustmed's": unset | thread_defaults(unset)}
    print(f"{usable_cores()} cores, with a load average of {os.getloadavg()[0]:.1f} at the start\n")
    print("| Commands | Threads | Wall, ms a step | CPU, ms a step |\n|--:|---|--:|--:|")
    for commands in options.commands:
        for name, environment in environments.items():
            wall, cpu = step_times(environment, commands, options.seconds)
            print(f"| {commands} | {name} | {wall:.0f} | {cpu:.0f} |", flush=True)


if __name__ == "__main__":
    main()
