import tempfile
import textwrap
from argparse import ArgumentParser, ArgumentTypeError
from itertools import count
from pathlib import Path
from typing import Any

from django.conf import settings
from tqdm import tqdm

from fleet import clock
from fleet.backtest import profit, report, study
from fleet.backtest.request import DAY_FIRST, DAYS, Request
from fleet.backtest.traces import CsvOptions
from fleet.backtest.traces.figures import Meaning
from fleet.backtest.traces.table import MOST_BYTES
from fleet.backtest.traces.trace import MOST_DAYS
from fleet.controls import policy
from fleet.errors import FleetError
from fleet.management import terminal
from fleet.sandbox.arrivals import SHAPES
from fleet.sandbox.snark_market import SnarkTerms

MOST_SEEDS = 20


class Command(terminal.PoolCommand):
    help = "Replays demand in a simulated market, and compares Fleetwarden's cost and waits with the alternatives."

    def add_arguments(self, parser: ArgumentParser) -> None:
        demand = parser.add_argument_group("demand (by default the daily shape)")
        source = demand.add_mutually_exclusive_group()
        csv_help = f"a file of counts per step or one row per job, up to {MOST_BYTES // 10**6} MB"
        source.add_argument("csv", nargs="?", type=Path, help=csv_help)
        source.add_argument("--samples", action="store_true", help="what this installation has seen")
        source.add_argument("--curio", action="store_true", help="the task history of the cluster in DEMAND_URL")
        source.add_argument("--shape", choices=SHAPES, help="a built-in shape")
        demand.add_argument(
            "--days",
            type=terminal.number(0.01, MOST_DAYS),
            default=DAYS,
            help="replay a file's first days, or a history's last days (default 14)",
        )
        demand.add_argument(
            "--jobs-per-hour",
            type=terminal.number(0.01, 1e6, name="jobs_per_hour"),
            metavar="N",
            help="scale the demand to this average",
        )
        demand.add_argument("--dates", choices=DAY_FIRST, help="how to read a date like 01/02/2026")
        demand.add_argument("--time-column", metavar="NAME", help="the column of times, by name or number")
        demand.add_argument(
            "--count-column",
            metavar="NAME",
            help="the column of counts, by name or number; write none if each row is one job",
        )
        demand.add_argument("--values", type=Meaning, choices=list(Meaning), help="what that column's figures are")
        demand.add_argument(
            "--missing-as-zero", action="store_true", help="read empty cells as zero, even if there are many"
        )

        replay = parser.add_argument_group("replay")
        replay.add_argument("--no-rules", action="store_true", help="leave out the standing rules that have no end")
        replay.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="try another Policy")
        replay.add_argument("--peers", action="store_true", help="add KEDA, SkyPilot and vast.ai Serverless (slow)")
        replay.add_argument(
            "--seeds",
            type=_seeds,
            default=(1,),
            metavar="1,2,3",
            help="replay once for each seed, each in another market",
        )
        replay.add_argument(
            "--bad-share",
            type=terminal.number(0, 1),
            default=study.Setup.bad_share,
            metavar="SHARE",
            help="the share of hosts that are faulty",
        )
        replay.add_argument(
            "--own-gpus",
            type=terminal.number(0, 1000, whole=True),
            default=0,
            metavar="N",
            help="add GPUs of your own, which cost nothing",
        )
        replay.add_argument(
            "--evictions-per-hour",
            type=terminal.number(0, 20),
            default=study.Setup.evictions_per_hour,
            metavar="RATE",
            help="how often one bid is assumed to be evicted (default %(default)s)",
        )
        replay.add_argument(
            "--gpu-share",
            type=terminal.number(0.01, 1),
            default=study.Setup.gpu_share,
            metavar="SHARE",
            help="for how much of its time a job holds the GPU (default %(default)s)",
        )
        replay.add_argument(
            "--job-vram-gb",
            type=terminal.number(0, 1000),
            metavar="GB",
            help="the GPU memory that a job really needs (default vram_per_worker_gb)",
        )
        replay.add_argument(
            "--sharing-loss",
            type=terminal.number(0, 1),
            default=study.Setup.sharing_loss,
            metavar="SHARE",
            help="how much longer a job takes for each other job on its GPU (default %(default)s)",
        )
        replay.add_argument("--look-ahead", action="store_true", help="the queue foresees 75 minutes, as Curio's does")
        replay.add_argument(
            "--snark-market",
            type=terminal.number(1e-9, 1e3),
            metavar="FIL",
            help="sell proofs at this average price; the demand is how many the market offers",
        )
        replay.add_argument(
            "--price-swing",
            type=terminal.number(0, 1),
            default=0.0,
            metavar="SHARE",
            help="how far the price of a proof swings, as a share of it",
        )
        replay.add_argument(
            "--out", type=Path, metavar="FOLDER", help="where to write the reports (default DATA_DIR/reports)"
        )

    def handle(self, *args: Any, **options: Any) -> None:
        setup = _request(options).setup()
        fil = options["snark_market"]
        if fil:
            self.stdout.write(profit.study(setup, SnarkTerms(fil_per_proof=fil, price_swing=options["price_swing"])))
            return
        if options["price_swing"]:
            raise FleetError("--price-swing moves the price of --snark-market, which wasn't given.")
        folder = _writable(options["out"] or Path(settings.DATA_DIR) / "reports")
        self.stdout.write(textwrap.fill(report.describe(setup), report.LINE_WIDTH) + "\n\n")
        layout = "Replaying {percentage:3.0f}%|{bar}| {elapsed}"
        with tqdm(total=100, bar_format=layout, leave=False, disable=None if options["verbosity"] else True) as bar:
            outcome = study.run(setup, lambda share: _show(bar, share))
        self.stdout.write(report.as_text(outcome) + "\n\n")
        page = _unused_name(folder)
        page.write_text(report.as_html(outcome), encoding="utf-8")
        page.with_suffix(".json").write_text(report.as_json(outcome), encoding="utf-8")
        self.stdout.write(f"Report: {page}\nData:   {page.with_suffix('.json')}")


def _request(options: dict[str, Any]) -> Request:
    reading = CsvOptions(
        day_first=DAY_FIRST.get(options["dates"]),
        time_column=options["time_column"],
        count_column=options["count_column"],
        meaning=options["values"],
        missing_as_zero=options["missing_as_zero"],
    )
    return Request(
        **{name: options[name] for name in ("csv", "samples", "curio", "shape", "days", "jobs_per_hour", "no_rules")},
        reading=reading,
        changes=policy.parse(options["set"]),
        conditions={name: options[name] for name in ("seeds", "peers", *study.MARKET_FIELDS)},
    )


def _show(bar: "tqdm[Any]", share: float) -> None:
    bar.update(max(0, round(share * 100) - bar.n))


def _writable(folder: Path) -> Path:
    """Found out now, not after minutes of replay."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise FleetError(f"Can't write reports in {folder}: {error.strerror}.") from None
    return folder


def _unused_name(folder: Path) -> Path:
    stem = f"backtest-{clock.now():%Y%m%d-%H%M%S}"
    pages = (folder / (f"{stem}-{number}.html" if number > 1 else f"{stem}.html") for number in count(1))
    return next(page for page in pages if not page.exists())


def _seeds(text: str) -> tuple[int, ...]:
    seeds = tuple(dict.fromkeys(int(terminal.number(0, 1e9, whole=True)(part)) for part in text.split(",")))
    if len(seeds) > MOST_SEEDS:
        raise ArgumentTypeError(f"give {MOST_SEEDS} at most")
    return seeds
