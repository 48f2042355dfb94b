"""Draw the table of ``performance.csv`` as a chart."""

import csv
import re

import matplotlib.pyplot as plt

with open("performance.csv", encoding="utf-8") as file:
    rows = list(csv.DictReader(file))[::-1]


def parse_ratios(text):
    """Return the geometric mean and the worst case of a cell such as '2.0x (1.5x slower)'."""
    matches = re.findall(r"([\d.]+)x( slower)?", text)
    return [float(number) ** (-1 if slower else 1) for number, slower in matches]


means, worst_cases = zip(*(parse_ratios(row["Fastest peer"]) for row in rows), strict=True)
labels = [row["Workload"].replace("``", "") for row in rows]
figure, axes = plt.subplots(figsize=(8, 1 + 0.24 * len(rows)), layout="constrained")
axes.hlines(labels, worst_cases, means, color="lightgray", zorder=1)
axes.scatter(means, labels, label="Geometric mean")
axes.scatter(worst_cases, labels, marker="|", color="tab:red", label="Worst case")
axes.axvline(1, color="black", linewidth=1)
axes.set_xscale("log")
ticks = {0.25: "4x\nslower", 0.5: "2x\nslower", 1: "Tie", 2: "2x", 4: "4x", 8: "8x", 16: "16x"}
axes.set_xticks(list(ticks), ticks.values())
axes.minorticks_off()
axes.margins(y=0.02)
axes.grid(axis="x", alpha=0.3)
axes.set_xlabel("Speed relative to the fastest peer")
figure.legend(loc="outside upper right", ncols=2, frameon=False)
