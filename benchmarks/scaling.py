"""Time and peak memory of a whole script for each option, at 10⁴ and 10⁵ rows.

Usage: python benchmarks/scaling.py
"""

from pathlib import Path

from timing import run_script

CASES = "limits threshold mixture outliers three_predictors groups"
SCRIPT = Path(__file__).with_name("scripts") / "option_data.py"

print("| option | 10⁴ rows | 10⁵ rows |")
for case in CASES.split():
    runs = (run_script(SCRIPT, case, rows) for rows in (10**4, 10**5))
    cells = " | ".join(f"{wall:.1f} s, {peak:.2f} GB" for wall, _, peak in runs)
    print(f"| {case} | {cells} |", flush=True)
