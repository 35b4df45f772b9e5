"""What a run has measured, and its JSON form."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass
class Row:
    name: str
    floor_us: float | None = None
    us: dict[str, float] = field(default_factory=dict)  # by interface
    extra_mb: dict[str, float] = field(default_factory=dict)  # by interface
    kernels: list[str] = field(default_factory=list)
    failure: str | None = None

    def speedup(self, interface: str, *rivals: str) -> float | None:
        """The time of the fastest of `rivals` over that of `interface`, if all were timed."""
        if any(name not in self.us for name in (interface, *rivals)):
            return None
        return min(self.us[name] for name in rivals) / self.us[interface]

    def over_ours(self, *rivals: str) -> float | None:
        return self.speedup("ours", *rivals)

    def over_floor(self, interface: str = "ours") -> float | None:
        if interface not in self.us or not self.floor_us:
            return None
        return self.us[interface] / self.floor_us


@dataclass
class SmallRow:
    name: str
    host_us: dict[str, float] = field(default_factory=dict)
    device_us: dict[str, float] = field(default_factory=dict)
    kernels: list[str] = field(default_factory=list)
    failure: str | None = None


@dataclass
class Timing:
    """One way to run a program's step."""

    ms: float
    peak_gb: float
    compile_s: float | None = None
    error: float = 0  # relative to eager's answers
    allowed: float = 0

    @property
    def agrees(self) -> bool:
        return self.error <= self.allowed


@dataclass
class ProgramRow:
    name: str
    group: str
    sides: dict[str, Timing] = field(default_factory=dict)
    dominant: dict[str, float] = field(default_factory=dict)  # op -> share of the patched GPU time
    skipped: str | None = None
    failure: str | None = None

    def speedup(self, side: str, rival: str) -> float | None:
        if side not in self.sides or rival not in self.sides:
            return None
        return self.sides[rival].ms / self.sides[side].ms


AnyRow = Row | SmallRow | ProgramRow


@dataclass
class Results:
    environment: dict[str, str]
    tables: dict[str, list[Row]] = field(default_factory=dict)  # by "<suite>/<table>"
    small: list[SmallRow] = field(default_factory=list)
    programs: list[ProgramRow] = field(default_factory=list)
    random: dict[str, list[Row]] = field(default_factory=dict)  # by family

    def failures(self) -> list[str]:
        groups: dict[str, Sequence[AnyRow]] = {
            **self.tables,
            "small": self.small,
            "programs": self.programs,
            **{f"random {family}": rows for family, rows in self.random.items()},
        }
        return [
            f"{title} {row.name}: {row.failure}"
            for title, rows in groups.items()
            for row in rows
            if row.failure
        ]

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Results":
        data = json.loads(path.read_text())
        tables, random = (
            {title: [Row(**row) for row in rows] for title, rows in data.get(key, {}).items()}
            for key in ("tables", "random")
        )
        programs = [
            ProgramRow(**row | {"sides": {name: Timing(**x) for name, x in row["sides"].items()}})
            for row in data.get("programs", [])
        ]
        return cls(
            data["environment"],
            tables,
            [SmallRow(**row) for row in data["small"]],
            programs,
            random,
        )
