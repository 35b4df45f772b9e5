"""What a run has measured, and its JSON form."""

import json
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

    def over_ours(self, *rivals: str) -> float | None:
        """The time of the fastest of `rivals` over ours, if all of them were timed."""
        if any(name not in self.us for name in ("ours", *rivals)):
            return None
        return min(self.us[name] for name in rivals) / self.us["ours"]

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
class Results:
    environment: dict[str, str]
    tables: dict[str, list[Row]] = field(default_factory=dict)  # by "<suite>/<table>"
    small: list[SmallRow] = field(default_factory=list)

    def failures(self) -> list[str]:
        groups: dict[str, list[Row] | list[SmallRow]] = {**self.tables, "small": self.small}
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
        tables = {title: [Row(**row) for row in rows] for title, rows in data["tables"].items()}
        return cls(data["environment"], tables, [SmallRow(**row) for row in data["small"]])
